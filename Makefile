PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: study test test-slow lint benchmarks gallery

study: $(VENV)/.has-core
	$(BIN)/jaxrl-pess study $(ARGS)

PYTEST = $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

test: $(VENV)/.has-test
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: $(VENV)/.has-test
	$(PYTEST) -m slow $(ARGS)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/lint-imports

benchmarks: $(VENV)/.has-benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

GALLERY := spurious-correlation oracle-property rate beta partial-coverage pspo-iterations gambler icu-sepsis

gallery: $(VENV)/.has-icu-sepsis
	set -e; results=$$(mktemp -d); trap 'rm -rf "$$results"' EXIT; for name in $(GALLERY); do \
		$(BIN)/jaxrl-pess study $$name --out $$results/$$name; cp $$results/$$name/plot.png docs/gallery/$$name.png; done

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Each target installs the extra of its own name, and again only when pyproject.toml changes.
$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".$(if $(filter-out core,$*),[$*])"
	touch $@
