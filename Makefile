PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
COMPILE ?= --compile-bytecode
INSTALL = $(BIN)/uv pip install --quiet $(COMPILE) --python $(BIN)/python

# The tests that meet other libraries most closely: tables, models, files, solvers' formats and plots.
CORE_TESTS = tests/data tests/runtime tests/models tests/importers tests/cli tests/test_encodings.py \
	tests/attribution/test_result.py tests/analysis/test_plots.py tests/analysis/test_rule_plot.py
# The same, and those that meet shap and the solvers.
LOWEST_TESTS = $(filter-out tests/analysis/%,$(CORE_TESTS)) tests/analysis tests/oracles/test_differential.py \
	tests/oracles/test_state.py
PYTEST = pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal
QUICK = -m "not slow and not thorough"
LOWEST ?= $(VENV)-lowest

.PHONY: demo kernels test test-slow test-thorough test-core test-lowest lint dev

demo: $(VENV)/.base
	$(BIN)/formalxai demo

# The kernels are compiled first, on all cores, so that no two workers of pytest compile the same one.
kernels: dev
	$(BIN)/formalxai compile

test: kernels
	$(BIN)/$(PYTEST) $(QUICK) $(PYTEST_ARGS)

test-slow: kernels
	$(BIN)/$(PYTEST) -m "slow and not thorough" $(PYTEST_ARGS)

test-thorough: kernels
	$(BIN)/$(PYTEST) -m thorough $(PYTEST_ARGS)

test-core: kernels
	$(BIN)/$(PYTEST) $(QUICK) $(CORE_TESTS) $(PYTEST_ARGS)

# With the lowest version of each package that pyproject.toml allows.
test-lowest: $(LOWEST)/.dev
	$(LOWEST)/bin/formalxai compile
	$(LOWEST)/bin/$(PYTEST) $(QUICK) $(LOWEST_TESTS) $(PYTEST_ARGS)

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

dev: $(VENV)/.dev

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(VENV)/.base: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

# The tests compare with the rbo package. It pins NumPy below 2, but gives the same results without that pin.
$(VENV)/.dev: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable ".[dev]"
	$(INSTALL) --no-deps rbo
	touch $@

$(LOWEST)/.dev: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --requirements pyproject.toml --extra dev
	$(BIN)/uv pip install --quiet --python $(LOWEST) --no-deps rbo --editable .
	touch $@
