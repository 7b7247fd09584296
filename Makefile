PYTHON ?= python3
VENV ?= .venv
PORT ?= 8000
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet

.PHONY: demo test lint bench chaos fuzz servers

demo: $(VENV)/.demo
	$(BIN)/python example_project/manage.py demo --port $(PORT)

test: $(VENV)/.test servers
	$(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.test $(VENV)/.bench servers
	$(BIN)/python -m tests.benchmarks $(ARGS)

chaos: $(VENV)/.test servers
	$(BIN)/python -m tests.chaos $(ARGS)

fuzz: $(VENV)/.test
	FUZZ_EXAMPLES=20000 $(BIN)/python -m pytest -n 2 --timeout 0 tests/test_hostile_input.py

servers: $(VENV)/.pip
	@bash .ci/servers

$(VENV)/.pip:
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) "pip>=25.1"
	touch $@

$(VENV)/.demo: pyproject.toml $(VENV)/.pip
	$(INSTALL) -e ".[redis]" --group demo
	touch $@

$(VENV)/.test: pyproject.toml $(VENV)/.pip
	$(INSTALL) -e ".[redis,drf,ninja,prometheus]" --group test $(PINS)
	touch $@

$(VENV)/.lint $(VENV)/.bench: pyproject.toml $(VENV)/.pip
	$(INSTALL) --group $(subst .,,$(notdir $@))
	touch $@
