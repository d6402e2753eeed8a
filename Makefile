# Needs only Python 3.11+ and make. Everything is installed under $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check

# An editable install links each source file, so it is redone whenever the set of files changes.
SOURCES := $(shell find actors runtime transports -type f -not -path '*/__pycache__/*' | sort | cksum | cut -d' ' -f1)
INSTALLED := $(VENV)/installed-$(SOURCES)
INSTALL := $(PIP) install --config-settings editable_mode=strict --editable
PEERS := $(patsubst tests/peers/requirements-%.txt,$(VENV)/peers/%.installed,$(wildcard tests/peers/requirements-*.txt))

.PHONY: run test lint bench clean

run: $(INSTALLED)
	$(BIN)/tercet serve --echo-without-model $(ARGS)

test: $(VENV)/dev-installed $(INSTALLED) $(PEERS)
	$(BIN)/pytest --numprocesses auto $(ARGS)

lint: $(VENV)/dev-installed $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: $(VENV)/bench-installed $(INSTALLED)
	$(BIN)/python -m bench $(ARGS)

clean:
	rm -rf $(VENV) build *.egg-info bench/rivals/node_modules

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("Tercet needs Python 3.11 or newer: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): pyproject.toml | $(BIN)/python
	$(INSTALL) .
	@rm -f $(VENV)/installed-* && touch $@

$(VENV)/dev-installed: pyproject.toml | $(BIN)/python
	$(INSTALL) '.[dev]'
	@rm -f $(VENV)/installed-* && touch $@ $(INSTALLED)

# The official SDKs' generations cannot share an environment.
$(VENV)/peers/%.installed: tests/peers/requirements-%.txt | $(BIN)/python
	rm -rf $(VENV)/peers/$*
	$(PIP) install --no-warn-conflicts --target $(VENV)/peers/$* --requirement $<
	@touch $@

$(VENV)/bench-installed: bench/requirements.txt bench/rivals/package.json | $(BIN)/python
	$(PIP) install --requirement bench/requirements.txt
	if command -v npm >/dev/null; then cd bench/rivals && npm install --no-package-lock --no-audit --no-fund; fi
	@touch $@
