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

# Three runs at a time, because much of each is waiting. Each is a store and some folders of tests.
# The longest come first, so that no core is idle at the end.
ON_BOTH := processes console effects+objectives engine+repairs+storage recovery+degrading
RUNS := $(foreach folders,$(ON_BOTH),postgres-$(folders) sqlite-$(folders)) sqlite-integrations+manual+unit

test: system-packages $(VENV)/has-dev
	@$(BIN)/python -m compileall -q resilience console
	@echo "Running the tests. Their progress is in $(VENV)/test-*.log."
	@$(MAKE) --no-print-directory --jobs 3 --keep-going lint $(RUNS:%=test-%)

test-%: $(VENV)/has-dev
	@set -- $(subst -, ,$(subst +, ,$*)); store=$$1; shift; \
		$(BIN)/pytest --store $$store $$(printf 'tests/%s ' "$$@") --quiet -p no:cacheprovider \
		> $(VENV)/$@.log 2>&1; status=$$?; echo "$@:"; cat $(VENV)/$@.log; exit $$status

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
	$(INSTALL) .
	@touch $@

$(VENV)/has-%: pyproject.toml requirements.txt | $(BIN)/pip
	$(INSTALL) '.[$*]'
	@touch $@
