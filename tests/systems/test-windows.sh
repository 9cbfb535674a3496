#!/usr/bin/env bash
# `make test-windows`: installs Windows Python below .tools/windows, and tests on it under Wine.
set -euo pipefail
cd "$(dirname "$0")/../.."
root=$PWD
source tests/systems/wine.env

for program in wine wineserver micromamba; do
    if ! command -v "$program" >/dev/null; then
        echo "make test-windows needs $program on PATH: see CONTRIBUTING.md" >&2
        exit 1
    fi
done

if [ ! -f "$home/python/python.exe" ]; then
    micromamba create --quiet --yes --prefix "$home/python" --platform win-64 \
        --override-channels --channel conda-forge python=3.11
fi
.venv/bin/uv pip install --quiet --python .venv/bin/python --python-version 3.11 \
    --python-platform x86_64-pc-windows-msvc --target "$home/python/Lib/site-packages" \
    --constraint requirements.lock --requirement pyproject.toml \
    --extra tensorboard --extra otel --extra rerun --extra wandb --extra mlflow --extra pandas \
    --extra report --extra plot --extra remote --extra alerts \
    pytest pytest-timeout hypothesis

# A server that stays saves each program the start of Wine's own services.
mkdir -p "$WINEPREFIX"
trap 'wineserver --kill' EXIT
wineserver --kill || true  # one that `wine.sh` has left for this prefix
wineserver --wait
wineserver --persistent

wine wineboot >/dev/null 2>&1
dll=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
[ -f "$dll" ] || .venv/bin/python tests/systems/random_dll.py "$dll"

tests/systems/wine.sh -m tests.systems.core "$@"
.venv/bin/pytest -q -m matrix tests/systems/test_exchange.py
