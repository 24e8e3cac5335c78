# The version in .python-version if it is installed, and otherwise python3. The latter is also tried outside the
# checkout, because pyenv runs no Python at all in a directory whose .python-version is not installed.
PRINT_EXECUTABLE := -c 'import sys; print(sys.executable)' 2>/dev/null
PYTHON ?= $(shell python$(file < .python-version) $(PRINT_EXECUTABLE) || python3 $(PRINT_EXECUTABLE) || \
	{ cd / && python3 $(PRINT_EXECUTABLE); })
DATA ?= ../shared/data
RECIPE ?= voxceleb
BIN := .venv/bin
CHECK_VERSION := import sys; sys.exit(0 if sys.version_info >= (3, 14) else "sv needs Python 3.14 or later; set PYTHON=PATH")

.PHONY: demo test faults lint bench memory scale results kaldi

demo: .venv/installed
	$(BIN)/sv demo

test: .venv/installed
	$(BIN)/pytest

# Every recipe is killed, runs out of disk, loses part of an archive and is moved.
faults: .venv/installed
	$(BIN)/pytest -m faults

# Scripts in different folders share names, so mypy takes them one folder at a time.
lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy sv benchmarks steps/*.py local/*.py
	for recipe in recipes/*/run.py; do $(BIN)/mypy $$recipe || exit; done
	$(BIN)/lint-imports

# Both sides get the BLAS kernels that suit the processor.
bench: .venv/installed kaldi
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks.speed $(JOBS)

memory: .venv/installed
	$(BIN)/python -m benchmarks.memory

scale: .venv/installed
	$(BIN)/python -m benchmarks.scale

results: .venv/installed
	$(BIN)/python -m benchmarks.results "$(RECIPE)" "$(DATA)"

# Real Kaldi, for the tests and benchmarks that compare with it.
kaldi:
	test -x .kaldi/bin/copy-feats || command -v ivector-compute-plda || \
		micromamba create -q -y -p "$(CURDIR)/.kaldi" -c conda-forge 'kaldi=5.5.1172=cpu*'

# An existing environment is replaced only if its Python is too old.
.venv/installed: pyproject.toml
	@$(BIN)/python -c '$(CHECK_VERSION)' 2>/dev/null || \
		{ "$(PYTHON)" -c '$(CHECK_VERSION)' && "$(PYTHON)" -m venv --clear .venv; }
	$(BIN)/python -m pip install -q -e ".[dev]"
	touch $@
