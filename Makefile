PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: setup demo lint test test-readme test-shard test-all test-gpu gpu-wheels schema findings locks

setup: $(READY)

$(READY): pyproject.toml requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "evenbench needs Python 3.11 or newer: make PYTHON=python3.11")'
	@# Debian's Python has no pip for a new environment until python3-venv is installed, and says so here.
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --require-hashes -r requirements-dev.txt
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	$(BIN)/python -m compileall -q src
	@touch $@

demo: $(READY)
	$(BIN)/evenbench run examples/demo.yaml

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tools/plain_code.py

test: $(READY)
	$(BIN)/pytest -m "not slow" --numprocesses 2 --dist loadfile

test-readme: $(READY)
	$(BIN)/pytest -m "slow and readme" --numprocesses 2 --dist loadfile --durations=20

# One of N parts of the other slow tests: make test-shard SHARD=K/N
test-shard: $(READY)
	tests/services/install.sh
	$(BIN)/pytest --shard "$(SHARD)" --durations=20

test-all: $(READY)
	tests/services/install.sh
	$(BIN)/pytest --numprocesses 2 --dist loadfile --durations=20

# Tests this machine's GPU, and writes a report. docs/gpu-tests.md describes the variables.
DEVICE := cuda
MINUTES := 10
REPORT := gpu-report.md
GPU_BIN = $(if $(WHEELS),.venv-gpu/bin,$(BIN))

test-gpu: $(if $(WHEELS),,$(READY))
	$(if $(WHEELS),"$(or $(FRAMEWORKS),$(error WHEELS needs FRAMEWORKS too, an interpreter with PyTorch and JAX))" \
		tests/gpu/offline.py install "$(WHEELS)" .venv-gpu)
	$(GPU_BIN)/python -m pytest tests/gpu --device="$(DEVICE)" --frameworks="$(FRAMEWORKS)" \
		--minutes="$(MINUTES)" --report="$(REPORT)"

# What test-gpu needs on a machine with no network.
PYTHON_VERSION := 3.12
PROCESSOR := x86_64

gpu-wheels: $(READY)
	$(BIN)/python tests/gpu/offline.py download "$(or $(WHEELS),wheels)" "$(PYTHON_VERSION)" "$(PROCESSOR)"

schema: $(READY)
	$(BIN)/evenbench schema > docs/study.schema.json

findings: $(READY)
	$(BIN)/python studies/findings.py

# Updating a contender updates its runner's whole folder, so take one from each. A runner without a lock stays so.
LOCKED_CONTENDERS := from evenbench.envs.catalog import definitions; \
	locked = [entry for entry in definitions().values() if entry.lock_file(None, "cpu").exists()]; \
	print(*{entry.folder: entry.name for entry in locked}.values())

# Moves every lock to the newest versions. Run `make test-all` afterwards.
locks: $(READY)
	names=$$($(BIN)/python -c '$(LOCKED_CONTENDERS)') && for name in $$names java; do \
		$(BIN)/evenbench env lock $$name --update || exit; done
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.11 --generate-hashes --no-header \
		--no-annotate --extra dev pyproject.toml -o requirements-dev.txt
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.11 --generate-hashes --no-header \
		--no-annotate -c requirements-dev.txt pyproject.toml -o src/evenbench/remote/sites/harness.txt
	for source in src/evenbench/envs/extras/*.in; do \
		$(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.11 --generate-hashes --no-header \
		--no-annotate -c requirements-dev.txt $$source -o $${source%.in}.txt || exit; done
