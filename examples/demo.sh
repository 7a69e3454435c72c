#!/bin/sh
# Set up a virtual environment in .venv and run the demo. Arguments go to the demo.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
[ -x "$root/.venv/bin/pip" ] || python3 -m venv "$root/.venv"
"$root/.venv/bin/pip" install --quiet --editable "$root[plot]"
exec "$root/.venv/bin/python" -m deepmix.demo "$@"
