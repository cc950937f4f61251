PYTHON ?= python3
UV := .cache/uv/bin/uv
BIN := .venv/bin

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
IMAGE ?= localhost/numafit:$(VERSION)

.PHONY: demo test lint docs reference e2e bench image

demo: .venv/.runtime
	$(BIN)/numafit plan -f examples/cluster.yaml -f examples/workloads.yaml
	$(BIN)/numafit plan -f examples/gpus.yaml

test: .venv/.development
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.development
	$(BIN)/mkdocs build

reference: .venv/.development
	NUMAFIT_REWRITE_DOCS=1 $(BIN)/pytest -q tests/test_docs.py -k 'up_to_date or on_files'

e2e: .venv/.development
	$(BIN)/pytest -m e2e -s -ra --durations=0 --durations-min=5 --timeout 7200 tests/e2e $(ARGS)

# The image holds bytecode, so a start-up is measured with it.
bench: .venv/.development
	$(BIN)/python -m compileall -q src .venv/lib
	$(BIN)/python -m tools.bench $(ARGS)

# tools/image.sh lists BASE, PUSH and the other variables.
image:
	tools/image.sh $(IMAGE) $(ARGS)

$(UV):
	$(PYTHON) -m venv .cache/uv
	.cache/uv/bin/python -m pip install --quiet uv

.venv/.runtime: pyproject.toml uv.lock | $(UV)
	$(UV) sync --quiet --frozen --inexact --no-dev --python $(PYTHON)
	touch $@

.venv/.development: pyproject.toml uv.lock | $(UV)
	$(UV) sync --quiet --frozen --inexact --all-extras --python $(PYTHON)
	touch $@
