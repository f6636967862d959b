PYTHON ?= python3
RUST := Cargo.toml Cargo.lock rust_core/Cargo.toml $(shell find rust_core/src -name '*.rs')
export PIP_DISABLE_PIP_VERSION_CHECK := 1

# .ci/run names an environment that already holds the built wheel and the tools. Otherwise .venv is set up.
ifdef WHEEL_VENV
BIN := $(WHEEL_VENV)/bin
DEVELOPMENT :=
else
BIN := .venv/bin
DEVELOPMENT := .venv/.development
endif

# A worker takes a whole file or class, so that its fixtures are set up once. tests/conftest.py orders them.
# There are two more workers than cores, since tests often wait for an agent or a container.
WORKERS := $(shell expr $$(getconf _NPROCESSORS_ONLN) + 2)
PYTEST := $(BIN)/pytest --numprocesses $(WORKERS) --dist loadscope --no-loadscope-reorder

.PHONY: demo test test-all test-fast setup lint check-macos bench lock

demo: .venv/.installed
	.venv/bin/coder-eval run -e tasks/experiments/demo.yaml
	.venv/bin/coder-eval run -e tasks/experiments/demo-skill.yaml

test: setup
	cargo test --locked --quiet
	$(PYTEST) --durations 15

test-all: PYTEST += --all
test-all: test

test-fast: $(DEVELOPMENT)
	$(PYTEST) --fast -r fE

setup: $(DEVELOPMENT)
	PATH="$$PATH:$(abspath $(BIN))" .ci/install-agents
	.ci/install-runners
	.ci/install-actionlint

lint: $(DEVELOPMENT)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	cargo fmt --check
	PYO3_PYTHON=$(abspath $(BIN))/python cargo clippy --locked --quiet --all-targets --all-features -- -D warnings

# Nothing is linked, so no Mac and no C compiler for one is needed.
check-macos:
	if rustup target add aarch64-apple-darwin; then \
		CARGO_FEATURE_PURE=1 PYO3_NO_PYTHON=1 \
		cargo clippy --locked --quiet --all-features --target aarch64-apple-darwin -- -D warnings; \
	else echo "Rust's target for macOS cannot be had here, so it was not checked." >&2; fi

bench: $(DEVELOPMENT)
	$(BIN)/python -m tests.benchmarks $(ARGS)

# Needs uv.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev pyproject.toml --output-file requirements.lock

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml requirements.lock $(RUST) | .venv/bin/python
	@echo "Installing coder-eval into .venv; building its Rust core takes a few minutes the first time."
	.venv/bin/pip install --quiet --constraint requirements.lock --editable .
	touch $@

.venv/.development: .venv/.installed
	.venv/bin/pip install --quiet --no-compile --requirement requirements.lock
	touch $@
