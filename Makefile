PYTHON ?= python3
BIN := .venv/bin
EXPERIMENT ?= quick
# cpu, gpu for PyPI's build with CUDA, which is several gigabytes, or cu126 for older GPUs.
TORCH ?= cpu
TORCH_PIN := $(shell grep '^torch==' requirements.txt)

.PHONY: run install test test-browser test-cluster test-wheel lint bench bench-tabarena reference

run: install
	$(BIN)/nclbench run $(EXPERIMENT)

install: .venv/installed

.venv/installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' || { \
		echo "The pinned packages need Python 3.11 to 3.14, and $(PYTHON) is $$($(PYTHON) -V 2>&1)."; \
		echo "Name another, as in: make install PYTHON=python3.13. Under 3.15, use: pip install ."; \
		exit 2; } >&2
	$(PYTHON) -m venv .venv
ifneq ($(TORCH),gpu)
	@# pip's own sources may have this build. Otherwise it comes from PyTorch's index of them.
	$(BIN)/pip install --quiet --no-deps $(TORCH_PIN)+$(TORCH) 2>/dev/null || \
		$(BIN)/pip install --quiet --no-deps $(TORCH_PIN) --index-url https://download.pytorch.org/whl/$(TORCH)
endif
	$(BIN)/pip install --quiet -r requirements.txt -e .
	touch $@

# The tests start many processes, and each would compile the source again if bytecode were off.
test: install
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

# Needs Chromium and PostgreSQL.
test-browser: install
	$(BIN)/pytest -n 2 --dist loadfile -m browser

# Needs root, and Debian's slurm-wlm, munge and iproute2.
test-cluster: install
	tests/stages/with_slurm.sh $(BIN)/python -m pytest -m cluster

test-wheel: install
	$(BIN)/pytest -n 2 -m wheel

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/lint-imports

bench: install
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/whole_job.py
	@echo "The row of the default ncl needs TabArena's tasks: make bench-tabarena"

# TASKS may name a few. Without a network, it needs the mirror of benchmarks/tabarena_mirror.py.
bench-tabarena: install
	$(BIN)/python benchmarks/whole_job.py tabarena $(TASKS)

# Runs EXPERIMENT, and puts the tables and figures that the docs need under results/reference/.
reference: run
	$(BIN)/python benchmarks/reference.py results/$(EXPERIMENT)
