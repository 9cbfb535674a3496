# Every target makes the environment it needs in .venv, from requirements.lock.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
WEB := $(CURDIR)/.tools/node_modules/.bin
export PATH := $(BIN):$(PATH)
export VIRTUAL_ENV := $(CURDIR)/.venv
# Packages are compiled on first import. Without the cache, every child process would do it again.
unexport PYTHONDONTWRITEBYTECODE

PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 8 --dist loadgroup

.PHONY: demo test test-slow matrix test-gpu test-windows check check-web docs bench soak reference lock

demo: .venv/demo.done
	$(BIN)/python examples/digits/demo.py

test: check
	$(PYTEST) -m 'not slow and not matrix and not gpu'

test-slow: check-web .venv/dev.done
	$(PYTEST) -m 'slow and not matrix and not gpu'

matrix: .venv/dev.done
	$(PYTEST) -m matrix

test-gpu: .venv/dev.done
	$(BIN)/pytest -q -s -m gpu

test-windows: .venv/dev.done
	tests/systems/test-windows.sh

check: .venv/dev.done
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

check-web: .tools/web.done
	$(WEB)/biome check --error-on-warnings
	$(WEB)/tsc

bench: .venv/bench.done
	$(BIN)/python -m benchmarks

soak: .venv/dev.done
	$(BIN)/python -m benchmarks.soak

docs: .venv/dev.done
	$(BIN)/mkdocs build --strict

reference: .venv/dev.done
	$(BIN)/python docs/options.py
	$(BIN)/python docs/api.py

# torch is pinned in pyproject.toml and left out here, as what it needs depends on its build.
lock: .venv/base.done
	echo torch | $(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group bench --universal \
		--python-version 3.10 --excludes /dev/stdin --no-annotate \
		--custom-compile-command "make lock" --output-file requirements.lock

# pip installs torch, so that a CPU build configured for pip is taken over the CUDA one.
.venv/base.done:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --constraint requirements.lock uv torch==2.13.0
	touch $@

.venv/demo.done .venv/dev.done .venv/bench.done: .venv/%.done: .venv/base.done pyproject.toml requirements.lock
	$(BIN)/uv pip install --quiet --constraint requirements.lock --editable ".[all]" --group $*
	touch $@

# For checking the report's script, and its accessibility. Users need no Node.
.tools/web.done: Makefile
	npm install --silent --prefix .tools --no-package-lock typescript@7.1.2 @biomejs/biome@2.6.11 axe-core@4.14.1
	touch $@
