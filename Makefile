PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST := $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 8 --dist worksteal

.PHONY: install train test test-slow test-gpu lint format docs

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

train: install
	$(BIN)/all train ppo CartPole-v1

test: lint
	$(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow

test-gpu: install
	$(BIN)/python -c "from all.core.devices import require_device; require_device('cuda')"
	$(BIN)/pytest --quiet -k "cuda or saved_on_a_gpu"; status=$$?; $(BIN)/python benchmarks/gpu.py && exit $$status

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/mkdocs build --quiet

docs: install
	$(BIN)/python -m tools.generate
	$(BIN)/mkdocs build --quiet

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
