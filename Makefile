# Each target first sets up what it needs in $(VENV).
PYTHON ?= python3
VENV ?= .venv
# pip's arguments for a torch to install first, as in `make test TORCH=torch==2.13.0`.
# Without them pip takes the newest torch that the package allows.
TORCH ?=

BIN := $(VENV)/bin

.PHONY: demo test lint docs install

demo: $(VENV)/.installed-plot
	$(BIN)/python examples/plot_1_density.py demo.png

# One thread for each worker, or they would compete for the cores.
test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/sphinx-build --fail-on-warning --fresh-env docs docs/_build/html

install: $(VENV)/.installed-dev

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed-%: pyproject.toml setup.cfg | $(BIN)/pip
	$(if $(TORCH),$(BIN)/pip install --quiet $(TORCH))
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
