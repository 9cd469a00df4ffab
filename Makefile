# Each target creates the environment on first use. To choose a Python: make test PYTHON=python3.13
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

.PHONY: quickstart test test-slow test-all lint install install-extras

quickstart: install
	$(BIN)/python -m experiments.main --config=experiments/configs/quickstart.py

# Tests that need an absent extra are skipped, and listed with the reason.
test: install
	$(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow

test-all: install-extras
	$(PYTEST)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

install: .venv/installed

install-extras: .venv/extras-installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[test,lint]'
	touch $@

.venv/extras-installed: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[benchmarks,dask,geo,notebooks,speed]'
	touch $@
