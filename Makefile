# Each target makes its own .venv, so Python 3.11+ and make are all that it needs.
PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= dev,otel
BIN := $(VENV)/bin
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test lint install constraints clean

demo: $(VENV)/.base
	$(BIN)/warmfront demo $(ARGS)

test: install
	$(BIN)/python -m pytest -n 4 -ra $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.with-$(EXTRAS)

# Keeps the pins that still fit pyproject.toml. ARGS=--upgrade moves them all.
constraints: | $(BIN)/pip
	$(PIP_INSTALL) uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--quiet --no-header --no-annotate --output-file constraints.txt $(ARGS)

# Random passwords for Compose. An existing file is left alone.
compose/.env:
	umask 077 && $(PYTHON) -c "from secrets import token_hex as secret; \
		print(f'WARMFRONT_REDIS_PASSWORD={secret(16)}'); \
		print(f'WARMFRONT_DATABASE_PASSWORD={secret(16)}'); \
		print(f'WARMFRONT_FLOWER_AUTH=admin:{secret(16)}'); \
		print(f'WARMFRONT_DASHBOARD_TOKEN={secret(16)}')" > $@

clean:
	rm -rf .venv .tools dist .mypy_cache .ruff_cache .pytest_cache .import_linter_cache

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Warmfront in $(VENV)"
	$(PIP_INSTALL) --constraint constraints.txt --editable .
	@touch $@

$(VENV)/.with-$(EXTRAS): pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Warmfront with $(EXTRAS) in $(VENV)"
	$(PIP_INSTALL) --constraint constraints.txt --editable ".[$(EXTRAS)]"
	@touch $@ $(VENV)/.base

$(BIN)/pip:
	@$(PYTHON) -c "import sys; sys.version_info >= (3, 11) or \
		sys.exit('Warmfront needs Python 3.11 or later. Name one: make PYTHON=python3.12')"
	$(PYTHON) -m venv $(VENV)

.DELETE_ON_ERROR:
