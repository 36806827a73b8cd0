#!/usr/bin/env bash
# Installs real S3 clients under target/, and runs them against gateways on a throw-away cluster.
# Arguments go to Python's unittest, as in: tests/s3/run.sh -k rclone
set -euo pipefail
cd "$(dirname "$0")/../.."

for tool in micromamba openssl python3; do
    if ! command -v "$tool" >/dev/null; then
        echo "skipped: the tests with S3 clients need $tool" >&2
        [[ -z ${CI:-} ]]
        exit
    fi
done

target=$(realpath "${CARGO_TARGET_DIR:-target}")
clients=$target/s3-clients
programs=(awscli=2.36.47 rclone=1.73.3)
wanted=$(echo "${programs[@]}" | cat - tests/s3/requirements.txt)
if [[ $(cat "$clients/installed" 2>/dev/null) != "$wanted" ]]; then
    rm -rf "$clients"
    python3 -m venv "$clients/venv"
    "$clients/venv/bin/pip" install --quiet --no-compile --disable-pip-version-check --requirement tests/s3/requirements.txt
    micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$clients/conda" "${programs[@]}"
    echo "$wanted" >"$clients/installed"
fi
cargo build --workspace --bins --locked

# The clients get no proxy, profile or credentials of the user's, and ask no metadata service for any.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd tests/s3
env -i HOME="$scratch" TMPDIR="$scratch" LANG=C.UTF-8 PATH="$target/debug:$clients/conda/bin:$PATH" \
    AWS_EC2_METADATA_DISABLED=true AWS_DEFAULT_REGION=us-east-1 \
    "$clients/venv/bin/python" -m unittest --verbose "$@"
