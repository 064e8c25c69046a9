# Each target creates the virtual environment and builds what it needs.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCES := setup.py $(wildcard fastloss/_kernels/losses/*.py) \
	$(shell find fastloss/_kernels -name '*.pyx' -o -name '*.px[di]' -o -name '*.hpp')
CYTHONIZED := build/generated/.done
# The longest first, so that parallel jobs end together.
CHECKS := $(addprefix check-,sanitizers emulated windows pythons clang fuzz macos install huge \
	migration workflow)

.PHONY: build demo generated bench bench-quick accuracy test lint clean dist check-all $(CHECKS)

build: $(VENV)/.built

demo: build $(VENV)/.extra-demo
	$(BIN)/python examples/demo.py

test: build $(VENV)/.extra-test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)

bench: build $(VENV)/.extra-bench
	rm -rf .benchmarks
	$(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks --threads 1
	if grep -qs avx512f /proc/cpuinfo; then $(BIN)/python -m benchmarks --isa avx2; fi
	$(BIN)/python -m benchmarks --publish

bench-quick: build $(VENV)/.extra-bench
	$(BIN)/python -m benchmarks --quick $(ARGS)

accuracy: build $(VENV)/.extra-bench $(VENV)/.extra-test
	$(BIN)/python -m benchmarks.accuracy $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m benchmarks.accuracy_distributions)

# The files that scripts write from the source.
generated: build
	for script in tools/write_*.py; do $(BIN)/python $$script; done

lint: build $(VENV)/.extra-lint $(VENV)/.extra-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/cython-lint $(filter %.pyx %.pxd %.pxi,$(SOURCES))
	$(BIN)/mypy

dist: $(VENV)/.extra-dist
	VENV=$(VENV) checks/dist.sh

# The slow checks of docs/guarantees.md, for `make -j2 check-all`. `dist` times a build, so it runs
# alone, and pip must not run twice at once. A wheel over its limits is still checked.
check-all:
	$(MAKE) -j1 $(VENV)/.extra-test $(VENV)/.extra-migration $(VENV)/.extra-dist $(CYTHONIZED)
	$(MAKE) dist; status=$$?; \
		$(MAKE) --keep-going --output-sync=target --old-file=dist $(CHECKS) && exit $$status

$(CHECKS): check-%:
	VENV=$(VENV) checks/$*.sh $(ARGS)

# Some try the release wheel, and some compile Cython's output in their own way.
$(addprefix check-,emulated fuzz huge install migration pythons): dist
$(addprefix check-,clang emulated macos sanitizers windows): $(CYTHONIZED)
$(addprefix check-,clang fuzz huge migration sanitizers): $(VENV)/.extra-test
check-migration: $(VENV)/.extra-migration
check-workflow: $(VENV)/.extra-dist

clean:
	rm -rf build dist wheelhouse *.egg-info $(VENV)/.built
	find fastloss -name '*.so' -delete

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The requirements at a key of pyproject.toml, installed without rebuilding fastloss.
install = $(BIN)/python -c 'import tomllib; \
	print(*tomllib.load(open("pyproject.toml", "rb"))$(1), sep="\n")' > $@.txt \
	&& $(BIN)/python -m pip install --quiet -r $@.txt && touch $@

$(VENV)/.build-tools: pyproject.toml | $(BIN)/python
	$(call install,["build-system"]["requires"])

$(VENV)/.extra-%: pyproject.toml | $(BIN)/python
	$(call install,["project"]["optional-dependencies"]["$*"])

# In place, so that a later build compiles only what changed.
$(VENV)/.built: $(SOURCES) $(VENV)/.build-tools
	$(BIN)/python setup.py --quiet build_ext --inplace
	$(BIN)/python -c 'import pathlib, site; \
		pathlib.Path(site.getsitepackages()[0], "fastloss.pth").write_text("$(CURDIR)")'
	touch $@

# setup.py runs Cython before any command, so builds that run side by side find that done.
$(CYTHONIZED): $(SOURCES) $(VENV)/.build-tools
	$(BIN)/python setup.py --quiet --version
	touch $@
