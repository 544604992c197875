# Each target makes .venv if there is none, and installs into it what that target needs.
PYTHON ?= python3
BIN := .venv/bin
# mypy and editors do not read pyproject.toml's package-dir, so they find these folders through links.
LINKS := tilewright/grammar tilewright/dsl tilewright/backends tilewright/ops

NEWEST_PYTHON := 3.15
NEWEST := .venv/python$(NEWEST_PYTHON)
# Those that lean most on Python itself: its parser, debugger, reference counts, signals and C interface.
NEWEST_TESTS ?= $(addprefix tests/,calls dsl errors interpreter systems tensors \
	runtime/test_calls.py runtime/test_host.py runtime/test_prebuilt.py)

.PHONY: links reference test test-slow test-macos test-newest lint demo bench docs vsix

test: .venv/.has-test
	$(BIN)/python -m pytest -n 2 $(ARGS)

test-slow: .venv/.has-test .venv/.has-cc
	$(BIN)/python -m pytest -n 2 -m slow $(ARGS)

test-macos: .venv/.has-test .venv/.has-cc
	$(BIN)/python -m pytest -n 2 -m slow tests/systems/test_macos.py

test-newest: $(NEWEST)/.has-tests
	PYTHONPATH=tests $(NEWEST)/bin/python -m pytest -n 2 -p without_peers $(NEWEST_TESTS) $(ARGS)

# The extras that the source imports must be there for mypy to see their types.
lint: .venv/.has-lint .venv/.has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/tilewright format --check --exclude tests/errors --exclude tests/programs/rejected
	$(BIN)/mypy -p tilewright

demo: .venv/.has-demo
	$(BIN)/python examples/demo.py $(if $(IMAGE),"$(IMAGE)")

bench: .venv/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

docs: .venv/.has-docs
	$(BIN)/mkdocs build --strict

vsix:
	cd editors && npm install --ignore-scripts --no-audit --no-fund && npm run package

reference: .venv/.has-lint
	$(BIN)/python tools/op_reference.py
	$(BIN)/python tools/builtin_reference.py

links: | $(LINKS)

$(LINKS):
	ln -s ../$(@F) $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(NEWEST)/bin/python: | $(BIN)/python
	python$(NEWEST_PYTHON) -m venv $(NEWEST) 2>/dev/null || \
		micromamba create --quiet --yes --prefix $(CURDIR)/$(NEWEST) --channel conda-forge python=$(NEWEST_PYTHON) pip

$(NEWEST)/.has-tests: pyproject.toml | $(NEWEST)/bin/python $(LINKS)
	$(NEWEST)/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[test-newest]"
	touch $@

.venv/.has-%: pyproject.toml | $(BIN)/python $(LINKS)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
