# The system's Python, if it is new enough, is about a fifth faster than one that pyenv has built.
ifndef PYTHON
PYTHON := $(shell /usr/bin/python3 -c 'import ensurepip, tomllib' 2>/dev/null && echo /usr/bin/)python3
endif
VENV ?= .venv
PORT ?= 8000
BIN := $(VENV)/bin
# How many processes run each store's tests.
WORKERS ?= auto
PYTEST := $(BIN)/pytest --quiet -p no:cacheprovider --maxprocesses 4 --dist loadfile --no-loadscope-reorder
export PYTHON
# uv compiles nothing, so Python must keep the bytecode of what it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-postgres test-sqlite quick quick-tests test-model lint bench drill soak system-packages
.PRECIOUS: $(VENV)/has-%

demo: $(VENV)/has-product
	@$(BIN)/resilience demo --port $(PORT)

# The two stores and the linters run at the same time, because each test spends some time waiting.
test: system-packages $(VENV)/has-dev
	@echo "Running the tests. Their progress is in $(VENV)/test-*.log."
	@$(MAKE) --no-print-directory --jobs 3 --keep-going test-postgres test-sqlite lint

# The tests in these folders do not depend on the store, so they run on SQLite alone.
ONE_STORE := integrations manual unit
test-postgres: CHOSEN := $(ONE_STORE:%=--ignore tests/%)

# `make test SHORT=` also runs the folders of SHORT_RUN, in tests/conftest.py, on both stores.
SHORT ?= --short

test-postgres test-sqlite: test-%: $(VENV)/has-dev
	@$(PYTEST) --store $* --numprocesses $(WORKERS) $(SHORT) $(CHOSEN) > $(VENV)/$@.log 2>&1; \
		status=$$?; echo "$@:"; cat $(VENV)/$@.log; exit $$status

quick: $(VENV)/has-dev
	@$(MAKE) --no-print-directory --jobs 2 --keep-going quick-tests lint

# The core's tests. They run on SQLite, and start no database server, console or browser.
QUICK := effects engine unit

# Four workers even on two cores, because these tests wait for half of their time.
quick-tests: $(VENV)/has-dev
	@$(PYTEST) --numprocesses 4 -m 'not slow' $(QUICK:%=tests/%)

# Outside CI: it downloads PyTorch and the model.
test-model: $(VENV)/has-dev $(VENV)/model/bin/transformers
	MODEL_SERVER=$(abspath $(VENV))/model/bin/transformers $(BIN)/pytest tests/real_model

$(VENV)/model/bin/transformers: tests/real_model/requirements.txt | $(BIN)/pip
	$(BIN)/python -m venv $(VENV)/model
	$(VENV)/model/bin/pip install --quiet --requirement $<
	@touch $@

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/djlint templates --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: system-packages $(VENV)/has-bench
	$(BIN)/python -m benchmarks

drill: system-packages $(VENV)/has-bench
	$(BIN)/python -m benchmarks.storm
	$(BIN)/python -m benchmarks.kills

soak: system-packages $(VENV)/has-bench
	$(BIN)/python -m benchmarks.soak

system-packages:
	@.ci/system-packages

$(BIN)/pip:
	@.ci/system-packages --python
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-product: pyproject.toml requirements.txt | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --constraint requirements.txt --editable .
	@touch $@

$(VENV)/has-%: pyproject.toml requirements.txt | $(BIN)/pip
	.ci/install $(BIN)/python --editable '.[$*]'
	@touch $@
