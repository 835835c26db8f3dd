PYTHON ?= python3
BIN := .venv/bin
WORKERS ?= 4

.PHONY: install demo test test-fast chaos bench image-check browser lint format schemas lock

# Where PYTHONDONTWRITEBYTECODE is set, every command would otherwise compile the sources anew.
install: .venv/installed
	@$(BIN)/python -m compileall -q agent

.venv/installed: pyproject.toml requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Towpath needs Python 3.11 or newer: set PYTHON")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.txt --editable '.[serve,notify]'
	@touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --requirement requirements.txt
	@touch $@

demo: install
	$(BIN)/towpath demo

test: install .venv/installed-dev browser
	$(BIN)/towpath tools --all
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadgroup --no-loadscope-reorder $(ARGS)

# What needs no server and no outside program, without the long simulation.
test-fast: install .venv/installed-dev
	$(BIN)/pytest --numprocesses $(WORKERS) tests/model tests/rules tests/views tests/cli/test_flags.py \
		tests/agent/test_order_logic.py tests/agent/test_local_rollback.py $(ARGS)

chaos: install .venv/installed-dev
	$(BIN)/pytest -m long --capture=no $(ARGS)

bench: install
	$(BIN)/python -m benchmarks $(ARGS)

# Needs root, buildah and debootstrap, on Debian. ARGS=build or ARGS=run does one half.
image-check: install
	PATH="$(CURDIR)/$(BIN):$$PATH" scripts/image-check.sh $(ARGS)

# The page's tests take the Chromium on PATH, or else Playwright's own.
browser: .venv/installed-dev
	@if command -v chromium >/dev/null; then :; \
	elif [ "$$(id -u)" = 0 ] && grep -qx ID=debian /etc/os-release 2>/dev/null; then \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium fonts-dejavu-core; \
	else $(BIN)/playwright install --only-shell chromium; fi

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed-dev
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format

schemas: .venv/installed-dev
	$(BIN)/python -m scripts.schemas schemas
	$(BIN)/python -m scripts.references docs/reference

# uv.lock would record download addresses; this form does not.
lock: install
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-annotate \
		--custom-compile-command 'make lock' pyproject.toml --output-file requirements.txt
