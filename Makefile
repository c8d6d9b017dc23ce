VENV ?= .venv
VERSION := $(shell cat .python-version)
ifeq ($(OS),Windows_NT)
PYTHON ?= py -$(VERSION)
BIN = $(VENV)/Scripts
export PYTHONUTF8 = 1
else
PYTHON ?= python$(VERSION)
BIN = $(VENV)/bin
endif

.PHONY: lesson test lint docs benchmark

lesson: $(VENV)/installed
	$(BIN)/jaxgd run linear_regression

test: $(VENV)/installed-dev
	$(BIN)/pytest -q -n auto --dist loadfile --no-loadscope-reorder

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/installed-docs
	$(BIN)/sphinx-build -q --fail-on-warning --fresh-env -c docs . site
	cp site/README.html site/index.html

benchmark: $(VENV)/installed-dev
	$(BIN)/python experiments/benchmarks $(WORK)

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/pip install -q -e ".[dev]"
	touch $@ $(VENV)/installed

$(VENV)/installed-docs: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/pip install -q -e ".[docs]"
	touch $@ $(VENV)/installed
