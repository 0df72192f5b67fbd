# Each target sets up what it needs. Only Python 3.11+ and make are assumed.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --disable-pip-version-check

# Tests start hundreds of processes, and without bytecode each compiles the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: serve demo test test-interop lint client chaos bench

serve: .venv/.installed
	$(BIN)/onrecord serve $(ARGS)

demo: .venv/.installed
	$(BIN)/onrecord demo --serve $(ARGS)

test: .venv/.installed-dev
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

test-interop: .venv/.installed-dev
	$(BIN)/pytest -n 2 --timeout 300 tests/interop $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

client: .venv/.installed-dev
	$(BIN)/python -m scripts.generate_client

chaos: .venv/.installed-dev
	$(BIN)/python -m tests.chaos $(ARGS)

bench: .venv-bench/.installed .venv-litellm/.installed
	.venv-bench/bin/python -m benchmarks $(ARGS)

# The target is pip, not python: a failed `venv` leaves an interpreter behind, but no pip.
.venv/bin/pip .venv-bench/bin/pip .venv-litellm/bin/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("OnRecord needs Python 3.11 or later. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(@:/bin/pip=)

# The environment holds the client a second time, as `onrecord`, so a change to it installs again.
INSTALLED := pyproject.toml constraints.txt $(wildcard store/client/*.py store/client/api/*.py)

.venv/.installed: $(INSTALLED) | .venv/bin/pip
	$(BIN)/python $(INSTALL) --constraint constraints.txt --editable .
	@touch $@

.venv/.installed-dev: $(INSTALLED) | .venv/bin/pip
	$(BIN)/python $(INSTALL) --constraint constraints.txt --editable '.[dev]'
	@touch $@ .venv/.installed

# The peers pin libraries of their own, so they get their own environment and no constraints.
.venv-bench/.installed: pyproject.toml | .venv-bench/bin/pip
	.venv-bench/bin/python $(INSTALL) --editable '.[bench]'
	@touch $@

.venv-litellm/.installed: | .venv-litellm/bin/pip
	.venv-litellm/bin/python $(INSTALL) 'litellm[proxy]==1.108.22'
	@touch $@
