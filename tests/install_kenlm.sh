#!/bin/sh
# Install kenlm, which the n-gram tests compare with, for the given Python.
# The C++ that it ships does not compile after Python 3.12, so Cython writes that again.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"$1" -m pip download --quiet --no-deps --no-binary kenlm --dest "$scratch" kenlm
tar --extract --file "$scratch"/kenlm-*.tar.gz --directory "$scratch" --strip-components 1
"$1" -m cython --cplus "$scratch/python/kenlm.pyx"
"$1" -m pip install --quiet "$scratch"
