#!/usr/bin/env bash
# Installs pyarrow, DuckDB, Polars and pandas under target/, and holds Chunkmill's Parquet against theirs.
# Arguments go to Python's unittest.
#
# CHUNKMILL_PROGRAMS names the folder that holds mapreduce, by default target/debug.
# PARQUET_FILES names a folder of more files to convert, such as the data of apache/parquet-testing.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
PATH=$(realpath "${CHUNKMILL_PROGRAMS:-$here/../../target/debug}"):$PATH

readers=$here/../../target/parquet-readers
if ! cmp --silent "$here/requirements.txt" "$readers/installed"; then
    python3 -m venv --clear "$readers"
    "$readers/bin/pip" install --quiet --no-compile --disable-pip-version-check --requirement "$here/requirements.txt"
    cp "$here/requirements.txt" "$readers/installed"
fi
"$readers/bin/python" -B -m unittest discover --verbose --start-directory "$here" "$@"
