VENV := .venv
BIN := $(VENV)/bin
CANDIDATES := python3 python3.13 python3.12 python3.14 python
PIP_FLAGS ?= --constraint constraints.txt

.PHONY: demo test lint notebooks docs bench

demo: $(VENV)/.has-dev
	$(BIN)/cardiobayes demo --out demo

test: $(VENV)/.has-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

# SAVE=--save refreshes the committed outputs.
notebooks: $(VENV)/.has-notebooks
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python notebooks/run.py $(SAVE)

docs: $(VENV)/.has-docs
	rm -rf build/site
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/site
	cp build/site/README.html build/site/index.html
	@echo "Open build/site/index.html"

bench: $(VENV)/.has-bench
	@for script in benchmarks/*_speed.py; do echo "# $$script"; $(BIN)/python $$script || exit 1; done

$(VENV)/.has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(PIP_FLAGS) --editable ".[$*]"
	@touch $@

$(BIN)/python:
	@for python in $(CANDIDATES); do \
	    if $$python -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null; then \
	        exec $$python -m venv $(VENV); \
	    fi; \
	done; \
	echo "cardiobayes needs Python 3.12 or newer on PATH. Install it from python.org, or with pyenv or your package manager." >&2; \
	exit 1
