# Every target sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
BENCH := .cache/bench
PYTEST := $(BIN)/python -m pytest
PARALLEL ?= --numprocesses 2 --dist loadfile
# The wheels are for the Python of .venv, so the image's must be the same.
BASE_IMAGE ?= python:$(shell $(PYTHON) -c 'import sysconfig as s; print(s.get_python_version())')-slim
# A command that runs another beside a Docker engine, for a machine that has none of its own.
WITH_DOCKER ?= $(shell docker info >/dev/null 2>&1 || ls ../shared/tools/with-docker 2>/dev/null)

.PHONY: serve test test-all test-docker wheels image lint demo bench lock clean

serve: .venv/.broker
	$(BIN)/tinybroker serve $(ARGS)

test: .venv/.dev
	$(PYTEST) $(PARALLEL) -m "not slow" --ignore tests/docker $(ARGS)
	$(if $(ARGS),,$(MAKE) test-docker ARGS='-m "not slow"')

test-all: .venv/.dev
	$(PYTEST) $(PARALLEL) --ignore tests/docker $(ARGS)
	$(if $(ARGS),,$(MAKE) test-docker)

test-docker: .venv/.dev wheels
	$(WITH_DOCKER) $(PYTEST) tests/docker $(ARGS)

# All that the image needs, so that building it takes no network.
wheels: $(UV)
	rm -rf dist/wheels
	$(UV) build --quiet --python $(BIN)/python --no-create-gitignore --out-dir dist/wheels
	rm dist/wheels/*.tar.gz
	$(BIN)/python -m pip wheel --quiet --disable-pip-version-check --constraint requirements.lock \
		--wheel-dir dist/wheels dist/wheels/tinybroker-*.whl

# testcontainers takes a tag for Confluent's version, and wants 7.0.0 or more for KRaft.
image:
	docker build --file docker/Dockerfile --build-arg BASE_IMAGE=$(BASE_IMAGE) \
		--tag tinybroker:latest --tag tinybroker:7.0.0 .

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: .venv/.dev
	$(BIN)/python examples/flights.py

# The benchmarks run on an installed wheel, since an editable install is never compiled.
bench: $(UV) $(if $(filter docker,$(ARGS)),wheels)
	$(UV) venv --quiet --allow-existing --python $(BIN)/python $(BENCH)
	$(UV) pip install --quiet --python $(BENCH)/bin/python --requirement requirements.lock
	$(UV) pip install --quiet --python $(BENCH)/bin/python --compile-bytecode --no-deps --reinstall .
	$(if $(filter docker,$(ARGS)),$(WITH_DOCKER) )$(BENCH)/bin/python -m benchmarks $(ARGS)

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
