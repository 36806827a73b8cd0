#!/usr/bin/env bash
# Tests the Python package in place. Arguments go to pytest, as in: tests/python/run.sh -k join
set -euo pipefail
cd "$(dirname "$0")"
exec ./python.sh -m pytest -p no:cacheprovider --quiet "$@"
