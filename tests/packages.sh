#!/usr/bin/env bash
# Checks each way of handing Chunkmill out: cargo install from the last commit, the Debian package, the crates, and
# the Python package.
#
#     tests/packages.sh [install] [debian] [crates] [wheel]
#
# All builds are unoptimised and share the target folder. "debian" packs the programs in target/debug and needs root;
# what it installs is seen only in namespaces of its own.
set -euo pipefail
cd "$(dirname "$0")/.."
repository=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The arguments start the program.
run_demo() {
    local printed
    printed=$(cd / && "$@" demo)
    grep -qP '^the\t\d+$' <<<"$printed"
}

check_install() {
    # Cargo takes what it built from another commit for fresh, unless the workspace's crates have a new wrapper.
    ln -s "$(command -v env)" "$work/env"
    local -x RUSTC_WORKSPACE_WRAPPER=$work/env
    # As in the manual. .cargo/config.toml does not reach a build that starts outside the checkout.
    (cd "$work" && AWS_LC_SYS_NO_JITTER_ENTROPY=1 cargo install --quiet --locked --git "file://$repository" chunkmill \
        --debug --root installed --target-dir "$repository/target")
    [[ $(cd "$work/installed/bin" && echo *) == "chunkmill dfs mapreduce" ]]
    run_demo "$work/installed/bin/chunkmill"
}

check_debian() {
    if ! command -v dpkg-shlibdeps systemd-analyze >/dev/null || ((EUID != 0)); then
        echo "skipped: the Debian package needs dpkg-dev, systemd and root" >&2
        [[ -z ${CI:-} ]]
        return
    fi
    local package
    export DPKG_DEB_COMPRESSOR_TYPE=none
    package=$(tools/debian/build.sh target/debug "$work")
    export -f run_demo use_package
    unshare --mount bash -euo pipefail -c 'use_package "$@"' bash "$package" "$work"

    # The packaging of the last release, around its own programs if EARLIER_PROGRAMS names a folder of them.
    mkdir "$work/earlier"
    git archive 07c0d7b tools/debian README.md docs | tar --extract --directory "$work/earlier"
    tests/units.sh "$package" \
        "$("$work/earlier/tools/debian/build.sh" "${EARLIER_PROGRAMS:-target/debug}" "$work/earlier")"
}

use_package() {
    mount -t tmpfs none /run
    mkdir "$2/layers"
    mount -t tmpfs none "$2/layers"
    for folder in /etc /usr /var; do
        mkdir -p "$2/layers$folder"/{upper,work}
        mount -t overlay -o "lowerdir=$folder,upperdir=$2/layers$folder/upper,workdir=$2/layers$folder/work" none $folder
    done
    # Images for containers leave documentation out.
    dpkg --path-include='*' --install "$1" >/dev/null
    [[ $(stat -c %U /var/lib/chunkmill) == root ]]
    [[ -z $(systemd-analyze verify --man=no chunkmill-{master,node}.service 2>&1 | grep chunkmill | tee /dev/stderr) ]]
    [[ -L /etc/systemd/system/multi-user.target.wants/chunkmill-node.service ]]
    zgrep -q 'replicas' /usr/share/man/man1/dfs-put.1.gz
    bash -c '. /usr/share/bash-completion/completions/mapreduce && complete -p mapreduce' >/dev/null
    run_demo setpriv --reuid chunkmill --regid chunkmill --clear-groups --reset-env /usr/bin/chunkmill

    echo precious >/var/lib/chunkmill/data
    dpkg --purge chunkmill >/dev/null
    [[ ! -e /usr/bin/chunkmill && -s /var/lib/chunkmill/data ]]
}

# Cargo would verify each crate in a build of its own, and compile the libraries again for each set of features. So the
# packed crates are unpacked into one workspace. It is built whole, and then each crate that programs depend on is
# checked alone.
check_crates() {
    cargo package --quiet --workspace --exclude chunkmill-fuzz-targets --exclude chunkmill-fuzz --exclude chunkmill-tests \
        --locked --allow-dirty --no-verify --target-dir "$work/packed"
    local crates=$work/crates crate name
    mkdir "$crates"
    printf '[workspace]\nresolver = "3"\nmembers = ["chunkmill*"]\n[patch.crates-io]\n' >"$crates/Cargo.toml"
    for crate in "$work"/packed/package/*.crate; do
        # The files get today's date, so that no earlier build is taken for theirs.
        tar --extract --touch --file "$crate" --directory "$crates"
        name=$(basename "$crate" .crate)
        echo "${name%-*} = { path = \"$name\" }" >>"$crates/Cargo.toml"
    done
    # With the same profile, versions and variables, it finds most of its libraries built.
    sed -n '/^\[profile/,$p' Cargo.toml | grep -v '^chunkmill-fuzz' >>"$crates/Cargo.toml"
    cp -r Cargo.lock .cargo "$crates"
    (cd "$crates" && cargo build --quiet --offline --target-dir "$repository/target" --workspace)
    run_demo "$repository/target/debug/chunkmill"
    for selection in --package=chunkmill-{job,dfs,mapreduce}; do
        (cd "$crates" && cargo check --quiet --offline --target-dir "$repository/target" "$selection")
    done
}

# With these arguments Cargo finds everything built, as `cargo test --workspace` has left it.
check_wheel() {
    local builder=$repository/target/wheel-builder venv=$work/venv
    [[ -x $builder/bin/maturin ]] || { python3 -m venv "$builder" && "$builder/bin/pip" install --quiet 'maturin>=1.9,<2'; }
    # The source distribution must hold all that a build needs.
    "$builder/bin/maturin" sdist --out "$work" >/dev/null
    tar --extract --file "$work"/chunkmill-*.tar.gz --directory "$work"
    (cd "$work"/chunkmill-*/ && test -f tools/python/build_backend.py && cargo metadata --locked --no-deps --format-version 1 >/dev/null)
    PATH=$builder/bin:$PATH pip wheel --quiet --no-deps --no-build-isolation --wheel-dir "$work" \
        --config-settings cargo-args='--workspace --examples' .
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet "$work"/chunkmill-*-abi3-*.whl
    cat >"$work/program.py" <<'PROGRAM'
import subprocess
import fsspec
import chunkmill as cm

assert sorted(cm.local().from_items(["a b", "b"]).flat_map(str.split).count_by(str)) == [("a", 1), ("b", 2)]
subprocess.run("chunkmill local up --nodes 1 --set replicas=1 && echo a b | dfs put - /in", shell=True, check=True)
try:
    cm.connect().read_text("/in").map(lambda line: line.upper()).write_text("/out")
    with fsspec.open("chunkmill:///out/part-00000.txt") as file:
        assert file.read() == b"A B\n"
finally:
    subprocess.run("mapreduce list; chunkmill local down", shell=True, check=True)
PROGRAM
    mkdir "$work/home"
    (cd "$work/home" && env -i HOME="$work/home" PATH="$venv/bin:/usr/bin:/bin" python ../program.py >/dev/null)
}

(($#)) || set -- debian wheel install crates
for check; do
    "check_$check"
    echo "$check: passed"
done
