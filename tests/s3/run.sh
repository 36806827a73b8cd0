#!/usr/bin/env bash
# Installs real S3 clients under target/, and runs them against gateways on a throw-away cluster.
# Arguments go to Python's unittest, as in: tests/s3/run.sh -k rclone
#
# aws and rclone come from conda-forge if there is a micromamba, and otherwise must be on PATH.
# CHUNKMILL_PROGRAMS names a folder with the three programs; without it, they are built.
set -euo pipefail
programs=${CHUNKMILL_PROGRAMS:+$(realpath "$CHUNKMILL_PROGRAMS")}
cd "$(dirname "$0")/../.."
target=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}")
clients=$target/s3-clients

# Runs a command that fills a folder, unless the folder was last filled for the same list.
install_once() {
    local folder=$1 wanted=$2
    [[ $(cat "$folder/installed" 2>/dev/null) != "$wanted" ]] || return 0
    rm -rf "$folder"
    "${@:3}"
    echo "$wanted" >"$folder/installed"
}

install_libraries() {
    python3 -m venv "$clients/venv"
    "$clients/venv/bin/pip" install --quiet --disable-pip-version-check --requirement tests/s3/requirements.txt
}

install_once "$clients/venv" "$(cat tests/s3/requirements.txt)" install_libraries
if command -v micromamba >/dev/null; then
    commands=(awscli=2.36.47 rclone=1.73.3)
    install_once "$clients/conda" "${commands[*]}" \
        micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$clients/conda" "${commands[@]}"
    PATH=$clients/conda/bin:$PATH
fi
for tool in aws rclone openssl; do
    if ! command -v "$tool" >/dev/null; then
        echo "cannot test the S3 clients: there is no $tool; on Debian, install awscli, rclone and openssl" >&2
        exit 1
    fi
done

if [[ -z $programs ]]; then
    cargo build --workspace --bins --examples --locked
    programs=$target/debug
fi

# The clients get no proxy, profile or credentials of the user's, and ask no metadata service for any.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd tests/s3
env -i HOME="$scratch" TMPDIR="$scratch" LANG=C.UTF-8 PATH="$programs:$PATH" \
    AWS_EC2_METADATA_DISABLED=true AWS_DEFAULT_REGION=us-east-1 \
    "$clients/venv/bin/python" -m unittest --verbose "$@"
