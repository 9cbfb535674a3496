#!/usr/bin/env bash
# Runs Windows Python under Wine with the given arguments, in the current folder, as in
#     tests/systems/wine.sh -m pytest tests/journal
# `make test-windows` installs that Python.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
source "$root/tests/systems/wine.env"
export PYTHONPATH=Z:$root

# Under Wine, Python takes pipes for its streams, but not files.
wine "$home/python/python.exe" "$@" < <(:) 2>&1 | cat
