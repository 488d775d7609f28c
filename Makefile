PYTHON ?= python3
BIN := .venv/bin
.PHONY: setup demo lint test docs lock gpu-kit

setup: .venv/installed

# PyTorch comes first and alone: as another package's dependency, pip may pick another build of it.
# pip would compile the packages on one core. Like pip, we pass over files for another Python.
.venv/installed: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile $$(grep '^torch==' requirements.lock)
	$(BIN)/pip install --quiet --no-compile --constraint requirements.lock --editable ".[all,dev]"
	$(BIN)/python -W ignore -m compileall -qq -j 0 .venv/lib || true
	touch $@

demo: setup
	$(BIN)/earsmith demo

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests start hundreds of processes, which must not each compile the source.
# Tests marked slow start clusters and kill jobs for minutes on end. They run in CI.
# Those on clusters race real time limits, so they have the machine to themselves.
PYTEST_IN_PAIRS := OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses 2
test: lint
	$(BIN)/python -m compileall -q src
	$(PYTEST_IN_PAIRS) -m "not slow"
ifeq ($(CI),true)
	$(PYTEST_IN_PAIRS) -m slow --ignore tests/clusters --dist loadgroup
	$(BIN)/pytest -m slow tests/clusters
endif

docs: setup
	$(BIN)/python docs/write_settings.py > docs/settings.md
	$(BIN)/python docs/write_reference.py > docs/python.md

# Pins what .venv holds. A local label such as +cpu would tie the lock to one index.
lock:
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' > requirements.lock

# What benchmarks/gpu.py needs on a GPU machine that has PyTorch and Transformers, but no network.
KIT := benchmarks/.kit
KIT_PYTHON ?= 3.12
KIT_WHEELS ?= annotated-types babel backports-zstd cffi charset-normalizer langcodes pycparser \
	pydantic pydantic-core rapidfuzz soundfile soxr tomli-w typing-extensions typing-inspection \
	unicode-rbnf xopen xxhash
KIT_PLATFORMS ?= $(foreach glibc,2014 _2_17 _2_27 _2_28,manylinux$(glibc)_x86_64)
gpu-kit: setup
	@test -e "$$CORPUS" || { echo "Name a corpus of real speech: make gpu-kit CORPUS=PATH" >&2; exit 2; }
	rm -rf $(KIT)
	$(BIN)/earsmith prepare "$$CORPUS" -o $(KIT)/speech --limit 6m --storage flac
	$(BIN)/pip download --quiet --no-deps --only-binary :all: --constraint requirements.lock \
		--python-version $(KIT_PYTHON) $(addprefix --platform ,$(KIT_PLATFORMS)) \
		--dest $(KIT)/wheels-$(KIT_PYTHON) $(KIT_WHEELS)
	du -sh $(KIT)
