# Each target does its own set-up in .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint fuzz bench

demo: .venv/.minijax
	$(BIN)/minijax demo

test: .venv/.test
	$(BIN)/pytest -q -n auto

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fuzz: .venv/.test
	$(BIN)/python -m tests.fuzz 20000

bench: .venv/.bench
	$(BIN)/python benchmarks/measure.py --rounds 3
	$(BIN)/python benchmarks/overheads.py

.venv/.minijax: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e .
	touch $@

# An extra of pyproject.toml: test, lint or bench.
.venv/.%: .venv/.minijax
	$(BIN)/python -m pip install -q -e '.[$*]'
	touch $@
