PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-slow test-wheel lint schemas benchmark

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/cohortrisk demo --out demo

test: install
	$(BIN)/pytest -m 'not slow' --numprocesses 2 --dist loadfile

# Network namespaces, Slurm and an S3 server; docs/development.md says what they need.
test-slow: install
	$(BIN)/pytest -m slow

test-wheel: install
	PYTHON=$(PYTHON) tests/installed.sh

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: install
	$(BIN)/python -m cohortrisk.schemas.export schemas
	$(BIN)/python -m cohortrisk.cli.manual docs/commands.md

benchmark: install
	$(BIN)/python benchmarks/run.py
	$(BIN)/python benchmarks/hla.py scoring training
	$(BIN)/python benchmarks/snp_network.py scoring training grid
	$(BIN)/python benchmarks/clinical.py
	$(BIN)/python benchmarks/cells.py
	$(BIN)/python benchmarks/reference.py
	$(BIN)/python benchmarks/doors.py
