# Every target sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
BENCH := .cache/bench
PYTEST := $(BIN)/python -m pytest

.PHONY: serve test test-all lint demo bench lock clean

serve: .venv/.broker
	$(BIN)/tinybroker serve $(ARGS)

test: .venv/.dev
	$(PYTEST) -m "not slow" $(ARGS)

test-all: .venv/.dev
	$(PYTEST) $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The benchmarks run on an installed wheel, since an editable install is never compiled.
bench: $(UV)
	$(UV) venv --quiet --allow-existing --python $(BIN)/python $(BENCH)
	$(UV) pip install --quiet --python $(BENCH)/bin/python --requirement requirements.lock
	$(UV) pip install --quiet --python $(BENCH)/bin/python --compile-bytecode --no-deps --reinstall .
	$(BENCH)/bin/python -m benchmarks $(ARGS)

lock: $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra spark --group dev pyproject.toml --output-file requirements.lock

clean:
	rm -rf .venv .cache build dist

$(UV):
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv

.venv/.broker: pyproject.toml requirements.lock | $(UV)
	$(UV) pip install --quiet --python $(BIN)/python --constraint requirements.lock --editable .
	touch $@

.venv/.dev: pyproject.toml requirements.lock | $(UV)
	$(UV) pip install --quiet --python $(BIN)/python --requirement requirements.lock --editable .
	touch $@
