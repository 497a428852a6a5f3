# Needs only Python 3.11+ and make. Each target makes the environment that it needs.
PYTHON ?= python3
BIN := .venv/bin
EXAMPLES := crewai autogen autogen_classic openai_agents langgraph pydantic_ai google_adk mem0

.PHONY: demo test pytest lint prove bench real-model matrix constraints

demo: .venv/ready
	@for name in $(EXAMPLES); do \
		printf '\n=== %s ===\n' $$name; $(BIN)/python -m examples.$${name}_lost_update || exit 1; \
	done

# Side by side, since mypy's first run takes a minute.
test: .venv/ready
	@$(MAKE) --no-print-directory -j2 lint pytest

# With bytecode caches even where they are turned off, or each test's process compiles us again.
pytest: .venv/ready
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

lint: .venv/ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

prove: .venv/ready
	$(BIN)/python -m tests.prove

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks

real-model: .venv-model/ready
	.venv-model/bin/python -m benchmarks.real_model

matrix: .venv/ready
	$(BIN)/ccs conformance --matrix compat_matrix.md

constraints: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --extra all --group dev --python-version 3.11 \
		--no-header --no-annotate --upgrade --quiet -o constraints.txt

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/ready: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python .venv --compile-bytecode -c constraints.txt -e ".[all]" --group dev
	@touch $@

# Apart from the tests' environment, since it holds the library that we compare ourselves with.
.venv-bench/ready: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-bench
	$(BIN)/uv pip install --quiet --python .venv-bench --compile-bytecode -c constraints.txt -e ".[all]" --group bench
	@touch $@

# llama.cpp is compiled for this processor, which needs a C++ compiler and a few minutes.
.venv-model/ready: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-model
	$(BIN)/uv pip install --quiet --python .venv-model -e . --group real-model
	@touch $@
