# Every target sets up what it needs, in .venv or .cache.
PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
BENCH := .cache/bench
SERVE := .cache/serve
SOURCES := $(shell find broker protocol -type f -not -path "*/__pycache__/*" -not -path "*.egg-info/*")
PYTEST := $(BIN)/python -m pytest
PARALLEL ?= --numprocesses 2 --dist loadfile
# The wheels are for the Python of .venv, so the image's must be the same.
BASE_IMAGE ?= python:$(shell $(PYTHON) -c 'import sysconfig as s; print(s.get_python_version())')-slim
# A command that runs another beside a Docker engine, for a machine that has none of its own.
WITH_DOCKER ?=
# `COMMAND --image TAR COMMAND...` runs the latter beside a Kubernetes cluster that is thrown away,
# with the image loaded, kubectl and helm on the path, and the pods and Services in reach by name.
WITH_KUBERNETES ?=
# `COMMAND [--install REQUIREMENT]... python ARG...` installs with uv, and runs a Windows CPython.
WITH_WINDOWS ?=
APART := --ignore tests/docker --ignore tests/kubernetes
SELECTION := @tests/systems/selection.txt -m "not slow"
# Without bytecode, each of the tests' many processes would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: serve test test-all test-docker test-kubernetes test-windows test-confined
.PHONY: dist wheels image lint demo bench lock clean

serve: $(SERVE)/.installed
	$(SERVE)/bin/tinybroker serve $(ARGS)

test: .venv/.dev
	$(PYTEST) $(PARALLEL) -m "not slow" $(APART) $(ARGS)
	$(if $(ARGS),,$(MAKE) test-docker ARGS='-m "not slow"')

test-all: .venv/.dev
	$(PYTEST) $(PARALLEL) $(APART) $(ARGS)
	$(if $(ARGS),,$(MAKE) test-docker test-kubernetes)

test-docker: .venv/.dev wheels
	$(WITH_DOCKER) $(PYTEST) tests/docker $(ARGS)

# The tests touch no cluster but that of WITH_KUBERNETES. Without one they are skipped, or fail in CI.
test-kubernetes: .venv/.dev $(if $(WITH_KUBERNETES),.cache/image.tar)
	$(if $(WITH_KUBERNETES),$(WITH_KUBERNETES) --image .cache/image.tar env TEST_ON_KUBERNETES=1) \
		$(PYTEST) tests/kubernetes $(ARGS)

test-windows: $(UV)
	$(if $(WITH_WINDOWS),,$(error Set WITH_WINDOWS to a command that runs a Windows CPython))
	rm -rf .cache/windows
	TINYBROKER_PURE_PYTHON=1 $(UV) build --quiet --python $(BIN)/python --out-dir .cache/windows
	UV_CONSTRAINT=requirements.lock $(WITH_WINDOWS) \
		--install "$$(echo .cache/windows/*.whl)[registry,tls]" \
		--install --requirement=tests/systems/requirements.txt \
		python -m pytest -p no:cacheprovider $(PARALLEL) $(SELECTION) $(ARGS)

# With the descriptors of a shell on macOS, and the boot id hidden.
test-confined: .venv/.dev
	unshare --map-root-user --mount sh -c \
		'mount --bind /dev/null /proc/sys/kernel/random/boot_id && ulimit -n 256 && exec "$$@"' - \
		$(PYTEST) $(PARALLEL) $(SELECTION) $(ARGS)

dist: $(UV)
	rm -rf dist/release
	TINYBROKER_PURE_PYTHON=1 $(UV) build --quiet --python $(BIN)/python --no-create-gitignore \
		--out-dir dist/release
	$(UV) tool run --quiet --python $(BIN)/python twine check --strict dist/release/*

# All that the image needs, so that building it takes no network.
wheels: $(UV)
	rm -rf dist/wheels
	$(UV) build --quiet --python $(BIN)/python --no-create-gitignore --out-dir dist/wheels
	rm dist/wheels/*.tar.gz
	$(BIN)/python -m pip wheel --quiet --disable-pip-version-check --constraint requirements.lock \
		--wheel-dir dist/wheels "$$(echo dist/wheels/tinybroker-*.whl)[registry,tls]"
	touch dist/wheels/.built

# testcontainers takes a tag for Confluent's version, and wants 7.0.0 or more for KRaft.
image:
	docker build --file docker/Dockerfile --build-arg BASE_IMAGE=$(BASE_IMAGE) \
		--tag tinybroker:latest --tag tinybroker:7.0.0 .

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --platform linux
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32 --exclude /container/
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
		--extra spark --extra registry --group dev pyproject.toml --output-file requirements.lock

clean:
	rm -rf .venv .cache build dist

$(UV):
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv

# An installed wheel, as for the benchmarks. It is built again after a change to the source.
$(SERVE)/.installed: pyproject.toml requirements.lock setup.py $(SOURCES) | $(UV)
	@echo "Compiling tinybroker into $(SERVE)"
	$(UV) venv --quiet --allow-existing --python $(BIN)/python $(SERVE)
	$(UV) pip install --quiet --python $(SERVE)/bin/python --constraint requirements.lock \
		--compile-bytecode --reinstall-package tinybroker ".[registry,tls]"
	touch $@

dist/wheels/.built: pyproject.toml requirements.lock setup.py $(SOURCES)
	$(MAKE) wheels

.cache/image.tar: dist/wheels/.built $(shell find docker -type f)
	mkdir -p .cache
	$(WITH_DOCKER) sh -c '$(MAKE) image && docker save --output $@ tinybroker:latest'

.venv/.dev: pyproject.toml requirements.lock | $(UV)
	$(UV) pip install --quiet --python $(BIN)/python --requirement requirements.lock --editable .
	touch $@
