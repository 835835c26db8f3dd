PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint format schemas lock

install: .venv/installed

.venv/installed: pyproject.toml requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Towpath needs Python 3.11 or newer: set PYTHON")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.txt --editable .
	@touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --requirement requirements.txt
	@touch $@

demo: install
	$(BIN)/towpath demo

test: .venv/installed-dev
	$(BIN)/towpath tools --all
	$(BIN)/pytest $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed-dev
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format

schemas: .venv/installed-dev
	$(BIN)/python -m towpath.cli.schemas schemas

# uv.lock would record download addresses; this form does not.
lock: install
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-annotate \
		--custom-compile-command 'make lock' pyproject.toml --output-file requirements.txt
