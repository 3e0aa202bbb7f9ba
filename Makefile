PYTHON ?= python3
BIN := .venv/bin
EXPERIMENT ?= quick

.PHONY: run install test test-cluster test-wheel lint bench

run: install
	$(BIN)/nclbench run $(EXPERIMENT)

install: .venv/installed

.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt -e .
	touch $@

test: install
	$(BIN)/pytest -n 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
