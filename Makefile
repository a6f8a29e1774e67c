PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
LOWEST := .venv-lowest

.PHONY: demo install test test-quick test-install test-lowest test-peers lint schemas bench

demo: $(INSTALLED)
	$(BIN)/robofeed demo

install: $(INSTALLED)

# Hundreds of commands are started, and each would compile the package where Python may not cache.
test: $(INSTALLED)
	$(BIN)/python -m compileall -q robofeed flows tasks
	$(BIN)/pytest -n 2 --dist worksteal --durations=10

test-quick: $(INSTALLED)
	$(BIN)/python -m compileall -q robofeed flows tasks
	$(BIN)/pytest -n 2 --dist worksteal -m 'not slow'

test-install:
	PYTHON=$(PYTHON) .ci/check-install $(FROM)

# Each `>=` of the core dependencies, and of the extras that EXTRAS names, becomes `==`.
# tensorflow-metadata is held back, as its newest needs a later protobuf than it says, and TensorFlow's floor allows.
# uv, because pip backtracks for long on old versions.
# The import contracts are left out, as rich's floor holds import-linter back too far to read them.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	sed -n '/^dependencies = /,/^]/s/^ *"\(.*\)>=\([^,"]*\).*/\1==\2/p' pyproject.toml >$(LOWEST)/floors.txt
	for extra in $(EXTRAS); do \
		awk "/^[a-z]+ = / {own = (\$$1 == \"$$extra\")} /^all = / {exit} own" pyproject.toml \
			| grep -o '[a-z0-9-]*>=[0-9.]*' | sed 's/>=/==/' | grep . >>$(LOWEST)/floors.txt \
			|| { echo "EXTRAS: '$$extra' has no floors of its own. Name the extras, as in EXTRAS=\"zarr bags\"." >&2; exit 1; }; \
	done
	$(if $(filter tf,$(EXTRAS)),echo tensorflow-metadata==1.16.1 >>$(LOWEST)/floors.txt)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --requirement $(LOWEST)/floors.txt --editable . --group dev
	$(LOWEST)/bin/pytest -n 2 --dist worksteal -k 'not import_contracts' $(TESTS)

# OPENPI and GR00T are the paths of your checkouts. ONLY is a pattern for the checks' names.
test-peers: $(INSTALLED)
	$(BIN)/python -m tests.peers $(if $(ONLY),'$(ONLY)') $(if $(OPENPI),--openpi $(OPENPI)) $(if $(GR00T),--gr00t $(GR00T))

schemas: $(INSTALLED)
	$(BIN)/python -m robofeed.profile.schemas

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(INSTALLED)
	$(BIN)/python -m compileall -q robofeed flows tasks
	$(BIN)/python -m benchmarks $(SUITES)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "pip>=25.1"
	$(BIN)/pip install $(PIP_FLAGS) --constraint constraints.txt --editable ".[all]" --group dev
	touch $@
