#!/bin/sh
# Install the committed code as a wheel and from a git URL, each into a clean environment, and run the demo.
set -eu
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

try() {
    "${PYTHON:-python3}" -m venv "$1"
    "$1/bin/pip" install --quiet "$2"
    "$1/bin/harken" demo --out "$1-demo" --minutes "${MINUTES:-0.5}" --quiet
    "$1/bin/python" -c "from importlib.resources import files; files('harken').joinpath('server/page/page.js').read_text()"
}

try from-git "harken[demo] @ git+file://localhost$checkout"
from-git/bin/pip wheel --quiet --no-deps "git+file://localhost$checkout"
try from-wheel "$(echo harken-*.whl)[demo]"
