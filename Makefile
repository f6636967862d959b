PYTHON ?= python3
BIN := .venv/bin
RUST := Cargo.toml Cargo.lock rust_core/Cargo.toml $(shell find rust_core/src -name '*.rs')
export PIP_DISABLE_PIP_VERSION_CHECK := 1

.PHONY: demo test setup lint bench lock

demo: .venv/.installed
	$(BIN)/coder-eval run -e tasks/experiments/demo.yaml

test: setup
	cargo test --locked --quiet
	$(BIN)/pytest --numprocesses auto --dist loadgroup

setup: .venv/.development
	.ci/install-agents

lint: .venv/.development
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	cargo fmt --check
	PYO3_PYTHON=$(CURDIR)/$(BIN)/python cargo clippy --locked --quiet --all-targets --all-features -- -D warnings

bench: .venv/.development
	$(BIN)/python -m tests.benchmarks $(ARGS)

# Needs uv.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev pyproject.toml --output-file requirements.lock

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml requirements.lock $(RUST) | $(BIN)/python
	@echo "Installing coder-eval into .venv; building its Rust core takes a few minutes the first time."
	$(BIN)/pip install --quiet --constraint requirements.lock --editable .
	touch $@

.venv/.development: .venv/.installed
	$(BIN)/pip install --quiet --no-compile --requirement requirements.lock
	touch $@
