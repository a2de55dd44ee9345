# Each target sets up what it needs, in .venv, with the tested versions of constraints.txt.
PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
LIGHT := $(BIN:.venv/%=.venv-serving/%)
INSTALLED := .venv/.installed

.PHONY: demo test lint light

demo: $(INSTALLED)
	$(BIN)/recbole-mm --model=FREEDOM --dataset=ml-100k

# With more threads than one, the two workers would wait for each other's cores.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist=loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The install for serving alone, in .venv-serving, and a test of it.
light: $(INSTALLED)
	$(PYTHON) -m venv --clear .venv-serving
	$(LIGHT)/pip install -q -c constraints.txt -r requirements-serving.txt
	$(LIGHT)/pip install -q --no-deps .
	SERVING_PYTHON=$(CURDIR)/$(LIGHT)/python $(BIN)/pytest -q tests/test_serve.py -k light

# torch goes first, so that no other package picks a build of it.
$(INSTALLED): setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt torch==2.13.0
	$(BIN)/pip install -q -c constraints.txt -e ".[dev,encoders,als,serve]"
	touch $@
