#!/usr/bin/env bash
# Installs pytest and other libraries under target/, builds the native module, and runs Python with the package of this
# checkout. Arguments go to the interpreter, which runs in this folder.
#
# With CI set, it also installs what the example with a model needs, and that example downloads the model.
# CHUNKMILL_PROGRAMS names a folder with the three programs and libchunkmill_python.so; without it, they are built.
set -euo pipefail
cd "$(dirname "$0")"
repository=$(realpath ../..)
target=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-$repository/target}")
libraries=$target/python-tests

wanted=$(cat requirements.txt ${CI:+requirements-model.txt})
if [[ $(cat "$libraries/installed" 2>/dev/null) != "$wanted"* ]]; then
    python3 -m venv --clear "$libraries"
    "$libraries/bin/pip" install --quiet --disable-pip-version-check --requirement <(echo "$wanted")
    echo "$wanted" >"$libraries/installed"
fi

if [[ -z ${CHUNKMILL_PROGRAMS:-} ]]; then
    (cd "$repository" && cargo build --quiet --workspace --lib --bins --examples --locked)
    export CHUNKMILL_PROGRAMS=$target/debug
fi
ln --symbolic --force "$CHUNKMILL_PROGRAMS/libchunkmill_python.so" "$repository/mapreduce/python/chunkmill/_native.abi3.so"
PYTHONPATH=$repository/mapreduce/python exec "$libraries/bin/python" "$@"
