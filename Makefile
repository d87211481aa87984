# Every target sets up what it needs, in .venv. It takes Rust, Python 3.11 or later, and a C compiler.

PYTHON ?= python3
BIN := .venv/bin
INSTALL := VIRTUAL_ENV=$(CURDIR)/.venv $(BIN)/maturin develop --locked
# A worker takes whole files of tests, so that the fixtures of each file are made once.
PYTEST := $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile
# The target that gives the tests their Python module. It is empty to test the one that is installed.
MODULE ?= develop

.PHONY: demo test test-rust test-python test-arm test-cuda lint bench wheel develop install-wheel

demo: develop
	$(BIN)/python examples/quadrotor.py

test: test-rust test-python

test-rust:
	cargo test --workspace --locked --exclude arbelos-python
	$${CARGO_TARGET_DIR:-target}/debug/examples/cart_pole

test-python: $(MODULE)
	ARBELOS_VERIFY=1 $(PYTEST)

# The AArch64 emitter against the interpreter, under emulation. It takes Debian's qemu-user and
# gcc-aarch64-linux-gnu, and `rustup target add aarch64-unknown-linux-gnu`.
test-arm:
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=qemu-aarch64 QEMU_LD_PREFIX=/usr/aarch64-linux-gnu \
	cargo test --locked --target aarch64-unknown-linux-gnu -p arbelos-cpu --test conformance

# The CUDA back end with no GPU. Each kernel takes two compilers, so these run a share of the cases.
EMULATE := $(BIN)/python tools/emulator/run.py
test-cuda: $(MODULE)
	EMULATOR_SHARE=12 $(EMULATE) 12 cargo test --workspace --locked --exclude arbelos-python --test conformance --test interface
	$(EMULATE) 12 cargo test --workspace --locked --exclude arbelos-python --test mesh ragged
	$(EMULATE) 13 --backwards $(PYTEST) --dist load tests/test_cuda.py tests/test_docs.py -k "cuda or gpu"
	$(EMULATE) 13 --backwards $(PYTEST) --cuda tests/test_scene_*.py -k "not (one_energy or eigenvalues)"
	$(EMULATE) 12 --backwards $(PYTEST) --dist load --cuda --share 11 tests/test_numpy_functions.py -k numpys_answer

lint: .venv/requirements.txt
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy

bench: $(BIN)/maturin
	$(INSTALL) --release --extras dev,bench
	$(BIN)/python benchmarks/run.py

wheel: $(BIN)/maturin
	rm -f dist/arbelos-*.whl
	$(BIN)/maturin build --release --locked --interpreter $(BIN)/python --out dist

develop: .venv/requirements.txt
	$(INSTALL) --profile develop

install-wheel: wheel .venv/requirements.txt
	$(BIN)/pip install --quiet --force-reinstall --no-deps dist/arbelos-*.whl

# What the package and its extra `dev` depend on. Installing these builds no Rust.
.venv/requirements.txt: pyproject.toml | $(BIN)/maturin
	$(BIN)/python -c 'import tomllib; project = tomllib.load(open("$<", "rb"))["project"];'\
	'print(*project["dependencies"], *project["optional-dependencies"]["dev"], sep="\n")' > $@.new
	$(BIN)/pip install --quiet --requirement $@.new
	mv $@.new $@

$(BIN)/maturin:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "maturin>=1.9,<2"
