PYTHON ?= python3
BIN := .venv/bin
EXPERIMENT ?= quick

.PHONY: run install test test-cluster test-wheel lint bench reference

run: install
	$(BIN)/nclbench run $(EXPERIMENT)

install: .venv/installed

.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt -e .
	touch $@

test: install
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

# Needs root, and Debian's slurm-wlm, munge and iproute2.
test-cluster: install
	tests/workflow/with_slurm.sh $(BIN)/pytest -m cluster

test-wheel: install
	$(BIN)/pytest -n 2 -m wheel

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/lint-imports

bench: install
	$(BIN)/pip install --quiet --no-deps -r benchmarks/requirements.txt
	$(BIN)/python benchmarks/speed.py

# Runs EXPERIMENT, and puts its tables and main figures under results/reference/.
reference: run
	$(BIN)/python benchmarks/reference.py results/$(EXPERIMENT)
