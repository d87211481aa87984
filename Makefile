# Every target sets up what it needs, in .venv. It takes Rust, Python 3.11 or later, and a C compiler.

PYTHON ?= python3
BIN := .venv/bin
DEVELOP := VIRTUAL_ENV=$(CURDIR)/.venv $(BIN)/maturin develop --release --locked

.PHONY: demo test lint bench wheel develop

demo: develop
	$(BIN)/python examples/quadrotor.py

test: develop
	cargo test --workspace --locked --exclude arbelos-python
	$${CARGO_TARGET_DIR:-target}/debug/examples/cart_pole
	ARBELOS_VERIFY=1 $(BIN)/pytest -q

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
