# Each target sets up .venv by itself. Options go in ARGS, as in: make run ARGS="seed=1"
PYTHON ?= python3
BIN := .venv/bin

# A local copy of the benchmark files stands in for the download host.
ifneq ($(wildcard ../shared/data/mirror),)
export TRP_DATA_MIRROR ?= $(abspath ../shared/data/mirror)
endif

.PHONY: run test lint scores api

run: .venv/.installed
	$(BIN)/python -m trp_lightning $(ARGS)

test: .venv/.installed-dev
	$(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

scores: .venv/.installed
	$(BIN)/python -m experiments.score_tables $(ARGS)

api: .venv/.installed
	$(BIN)/python docs/make_api.py

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

.venv/.installed: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch .venv/.installed $@
