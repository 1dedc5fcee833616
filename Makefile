PYTHON ?= python3
VENV ?= .venv
PORT ?= 8000
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint requirements.txt --editable
export PYTHON

.PHONY: demo test test-model lint bench drill soak system-packages
.PRECIOUS: $(VENV)/has-%

demo: $(VENV)/has-product
	@$(BIN)/resilience demo --port $(PORT)

# In three runs side by side, because much of each is waiting. The third has the slowest on SQLite.
APART := tests/integrations tests/manual tests/processes/test_packaging.py \
	tests/effects/test_state_machine.py tests/console/test_every_page.py
test-sqlite: TESTS := --store sqlite $(APART:%=--ignore %)
test-postgres: TESTS := --store postgres --ignore tests/integrations
test-apart: TESTS := --store sqlite $(APART)

test: system-packages lint
	@$(BIN)/python -m compileall -q resilience console
	@echo "Running the tests. Their progress is in $(VENV)/test-*.log."
	@$(MAKE) --no-print-directory --jobs 3 --keep-going test-sqlite test-postgres test-apart

test-%: $(VENV)/has-dev
	@$(BIN)/pytest $(TESTS) --quiet -p no:cacheprovider > $(VENV)/$@.log 2>&1; \
		status=$$?; echo "$@:"; cat $(VENV)/$@.log; exit $$status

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
	$(INSTALL) .
	@touch $@

$(VENV)/has-%: pyproject.toml requirements.txt | $(BIN)/pip
	$(INSTALL) '.[$*]'
	@touch $@
