#!/bin/sh
# Set up a virtual environment in .venv and run the tests. Arguments go to pytest.
# `-m slow` runs the long ones instead.
set -eu
cd "$(dirname "$0")/.."
[ -x .venv/bin/pip ] || python3 -m venv .venv
.venv/bin/pip install --quiet --editable ".[dev]"
exec .venv/bin/python -m pytest -q --numprocesses 2 --dist loadfile -m "not slow" "$@"
