PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-lowest test-newest lint bench

demo: $(READY)
	$(BIN)/symcrb derive derivations/hodges.py
	$(BIN)/symcrb eval derivations/hodges.py --set "theta=linspace(0,4,9)" --set "c=[2,40]"

# THOROUGH=1 makes the property tests draw many more examples.
test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist loadfile $(ARGS)

# The same tests, on the oldest releases that pyproject.toml allows.
test-lowest: $(READY)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/lowest
	$(BIN)/uv pip install --quiet --python build/lowest --resolution lowest-direct --editable ".[dev]"
	OMP_NUM_THREADS=1 build/lowest/bin/pytest -q -n auto --dist loadfile $(ARGS)

# The same tests, on conda-forge's newest Python and the newest releases that pyproject.toml allows.
test-newest: $(READY)
	rm -rf build/newest
	micromamba create --yes --quiet --prefix $(CURDIR)/build/newest --channel conda-forge python
	$(BIN)/uv pip install --quiet --python build/newest/bin/python --editable ".[dev]"
	OMP_NUM_THREADS=1 build/newest/bin/pytest -q -n auto --dist loadfile $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	set -e; for script in $(filter-out %/timing.py,$(wildcard benchmarks/*.py)); do \
		$(BIN)/python -m benchmarks.$$(basename $$script .py); done

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
