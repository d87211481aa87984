# Every target sets up what it needs, in .venv. It takes Rust, Python 3.11 or later, and a C compiler.

PYTHON ?= python3
BIN := .venv/bin
DEVELOP := VIRTUAL_ENV=$(CURDIR)/.venv $(BIN)/maturin develop --release --locked

.PHONY: demo test test-arm test-cuda lint bench wheel develop

demo: develop
	$(BIN)/python examples/quadrotor.py

test: develop
	cargo test --workspace --locked --exclude arbelos-python
	$${CARGO_TARGET_DIR:-target}/debug/examples/cart_pole
	ARBELOS_VERIFY=1 $(BIN)/pytest -q

# The AArch64 emitter against the interpreter, under emulation. It takes Debian's qemu-user and
# gcc-aarch64-linux-gnu, and `rustup target add aarch64-unknown-linux-gnu`.
test-arm:
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=qemu-aarch64 QEMU_LD_PREFIX=/usr/aarch64-linux-gnu \
	cargo test --locked --target aarch64-unknown-linux-gnu -p arbelos-cpu --test conformance

# The CUDA back end with no card. Each kernel takes two compilers, so these run a share of the cases.
EMULATE := $(BIN)/python tools/emulator/run.py
test-cuda: develop
	EMULATOR_SHARE=12 $(EMULATE) 12 cargo test --workspace --locked --exclude arbelos-python --test conformance --test interface
	$(EMULATE) 12 cargo test --workspace --locked --exclude arbelos-python --test mesh ragged
	$(EMULATE) 13 --backwards $(BIN)/pytest -q tests/test_cuda.py tests/test_docs.py -k "cuda or gpu"
	$(EMULATE) 13 --backwards $(BIN)/pytest -q --cuda tests/test_scene_*.py -k "not (one_energy or eigenvalues)"
	$(EMULATE) 12 --backwards $(BIN)/pytest -q --cuda --share 11 tests/test_numpy_functions.py -k numpys_answer

lint: develop
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy

bench: $(BIN)/maturin
	$(DEVELOP) --extras dev,bench
	$(BIN)/python benchmarks/run.py

wheel: $(BIN)/maturin
	$(BIN)/maturin build --release --locked --interpreter $(BIN)/python --out dist

develop: $(BIN)/maturin
	$(DEVELOP) --extras dev

$(BIN)/maturin:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "maturin>=1.9,<2"
