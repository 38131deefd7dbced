# Each target first sets up .venv with the tested versions.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup notebooks train test test-all test-suites test-generals test-openclaw test-gpu lint docs bench bench-gpu returns

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@

train: setup
	$(BIN)/openclaw-jax train ppo Pendulum-v1

notebooks: setup
	$(BIN)/python -m pip install --quiet --disable-pip-version-check jupyterlab
	$(BIN)/jupyter lab notebooks

test: setup
	$(BIN)/pytest -q -n 2 --dist loadgroup -m 'not slow' $(ARGS)

test-all: setup
	$(BIN)/pytest -q -n 2 --dist loadgroup $(ARGS)

# The suites bring many packages, and one replaces pygame-ce, so they have their own environment.
.envs/suites/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .envs/suites
	.envs/suites/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt \
	  -e '.[suites,export]' hypothesis mctx pytest pytest-xdist tyro
	touch $@

test-suites: .envs/suites/installed
	.envs/suites/bin/pytest -q -n 2 tests/suites $(ARGS)

# generals-bots needs an older NumPy than the other tests run with.
.envs/generals/installed: pyproject.toml
	$(PYTHON) -m venv .envs/generals
	.envs/generals/bin/python -m pip install --quiet --disable-pip-version-check -e '.[generals]' hypothesis pytest pytest-xdist
	touch $@

test-generals: .envs/generals/installed
	.envs/generals/bin/pytest -q tests/generals $(ARGS)

# The plugin is tested in the real OpenClaw, which needs a recent Node. This needs micromamba.
OPENCLAW_PATH := PATH="$(CURDIR)/.envs/openclaw/bin:$$PATH"

.envs/openclaw/installed:
	rm -rf .envs/openclaw
	micromamba create --quiet --yes --prefix "$(CURDIR)/.envs/openclaw" --channel conda-forge 'nodejs>=24.16,<25'
	$(OPENCLAW_PATH) npm install --silent --global --prefix .envs/openclaw openclaw@2026.9.6
	touch $@

test-openclaw: setup .envs/openclaw/installed
	$(OPENCLAW_PATH) $(BIN)/pytest -q tests/openclaw $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: setup
	$(BIN)/mkdocs build

bench: setup
	$(BIN)/python bench/speed.py $(ARGS)

# These two take the Python whose JAX sees the GPU, as in `make bench-gpu GPU_PYTHON=python`.
GPU_PYTHON ?= $(BIN)/python
FOR_GPU := $(if $(filter $(BIN)/python,$(GPU_PYTHON)),setup)

bench-gpu: $(FOR_GPU)
	$(GPU_PYTHON) bench/accelerator.py $(ARGS)

test-gpu: $(FOR_GPU)
	XLA_PYTHON_CLIENT_PREALLOCATE=false $(GPU_PYTHON) -m pytest -q -n auto --maxprocesses 8 -m accelerator tests/training/test_on_the_device.py $(ARGS)

returns: setup
	$(BIN)/python bench/returns.py $(ARGS)
