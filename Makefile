PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: study test lint benchmarks

study: $(VENV)/.has-core
	$(BIN)/jaxrl-pess study $(ARGS)

test: $(VENV)/.has-test
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/lint-imports

benchmarks: $(VENV)/.has-benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Each target installs the extra of its own name, and again only when pyproject.toml changes.
$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".$(if $(filter-out core,$*),[$*])"
	touch $@
