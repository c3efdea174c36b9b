# Each target first sets up what it needs in .venv.
PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)

.PHONY: demo test test-full lint bench
.SECONDARY:

demo: $(VENV)/.demo
	$(VENV)/bin/sr-kernels info
	$(VENV)/bin/python examples/demo.py demo.png

# With more processes than free cores, OpenMP's threads must sleep while they wait. The slowest files have
# the fewest tests, so xdist's own order would leave them to the end.
test: $(VENV)/.test
	OMP_WAIT_POLICY=passive $(VENV)/bin/pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder --benchmark-disable $(ARGS)

# Also compiles every variant of every GPU kernel for four GPUs.
test-full: export SR_KERNELS_TEST_FULL = 1
test-full: test

lint: $(VENV)/.lint
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy

bench: $(VENV)/.bench
	$(VENV)/bin/pytest benchmarks $(ARGS)

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

# Installs the extra of that name, and rebuilds the extension when its source has changed.
EXTENSION_SOURCES = $(shell find csrc/cpu -type f) sr_kernels/constants.py sr_kernels/autodiff/opcodes.py
$(VENV)/.%: pyproject.toml setup.py $(EXTENSION_SOURCES) | $(VENV)/pyvenv.cfg
	$(VENV)/bin/python -m pip install --editable ".[$*]"
	touch $@
