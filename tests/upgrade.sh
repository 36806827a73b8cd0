#!/usr/bin/env bash
# Builds the last release from git, and has today's code open what it stores: a cluster that is killed in mid-job, and
# fresh random logs. Then it runs a Rust job that was compiled with that release.
set -euo pipefail
cd "$(dirname "$0")/.."
last_release=07c0d7b
target=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}")
work=$(mktemp -d)
trap '[[ ! -d $work/cluster ]] || "$target/debug/chunkmill" local down --dir "$work/cluster"; rm -rf "$work"' EXIT

# The old programs go into a target folder of their own. Only cargo's intermediate files are shared, so that other
# projects' libraries are not built twice; those of this project are kept apart by their version.
source=$target/last-release
rm -rf "$source"
mkdir -p "$source" "$work/old"
git archive "$last_release" | tar --extract --directory "$source"
if [[ $(grep '^version' Cargo.toml) == "$(grep '^version' "$source/Cargo.toml")" ]]; then
    echo "Cargo.toml has the version of the last release, $last_release; raise it" >&2
    exit 1
fi
cp --preserve=timestamps tests/fixtures/record_log.rs "$source/tests/examples/"
(cd "$source" && CARGO_BUILD_BUILD_DIR=$target cargo build --quiet --locked --target-dir "$work/target" \
    --workspace --bin chunkmill --bin dfs --bin mapreduce --example record_log --example wordcount)
cp "$work"/target/debug/{chunkmill,dfs,mapreduce,examples/{record_log,wordcount}} "$work/old"

PATH=$work/old:$PATH tests/fixtures/make.sh "$work/fixture.tar.gz" >"$work/make.log" 2>&1 || {
    cat "$work/make.log"
    exit 1
}
seed=${CHUNKMILL_SEED:-$RANDOM}
echo "CHUNKMILL_SEED=$seed"
"$work/old/record_log" "$seed" 20 | gzip --fast >"$work/logs.gz"
CHUNKMILL_FIXTURE=$work/fixture.tar.gz CHUNKMILL_LOGS=$work/logs.gz \
    cargo test --workspace --test cluster -- fixture::three_masters replay::

# Those tests have built today's programs.
export PATH=$target/debug:$PATH CHUNKMILL_CLUSTER=$work/cluster
[[ $(chunkmill --version) != "$("$work/old/chunkmill" --version)" ]]
chunkmill local up
echo 'old new old' | dfs put - /words
mapreduce run --program "$work/old/wordcount" --input /words --output /counts
[[ $(dfs cat '/counts/part-*') == $'new\t1\nold\t2' ]]

# A stage whose program is the user's own stays unchanged.
cd "$work"
export XDG_CACHE_HOME=$work/cache
echo 'some words' >words
printf '[[stage]]\nname = "count"\nprogram = "old/wordcount"\ninput = "words"\noutput = "counts"\n' >count.toml
old/mapreduce pipeline --local count.toml
mapreduce pipeline --local count.toml --json | grep '"unchanged"' >/dev/null
echo "upgrade from $last_release: passed"
