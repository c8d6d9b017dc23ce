PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: lesson test lint benchmark

lesson: $(VENV)/installed
	$(BIN)/jaxgd run linear_regression

test: $(VENV)/installed-dev
	$(BIN)/pytest -q -n auto --dist loadfile

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/installed-dev
	$(BIN)/python experiments/benchmarks $(WORK)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[dev]"
	touch $@ $(VENV)/installed
