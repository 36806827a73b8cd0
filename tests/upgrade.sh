#!/usr/bin/env bash
# Builds the last release from git, and has today's code open what it stores: a cluster that is killed in mid-job, and
# fresh random logs. Then it runs a Rust job that was compiled with that release.
#
# The build is unoptimised, and shares the target folder's libraries.
set -euo pipefail
cd "$(dirname "$0")/.."
last_release=07c0d7b
repository=$PWD
work=$(mktemp -d)
trap '[[ ! -d $work/cluster ]] || "$repository/target/debug/chunkmill" local down --dir "$work/cluster"; rm -rf "$work"' EXIT

mkdir "$work/source" "$work/old"
git archive "$last_release" | tar --extract --directory "$work/source"
cp tests/fixtures/record_log.rs "$work/source/tests/examples/"
(cd "$work/source" && cargo build --quiet --locked --workspace --bins --example record_log --example wordcount \
    --target-dir "$repository/target")
cp target/debug/{chunkmill,dfs,mapreduce,examples/{record_log,wordcount}} "$work/old"

PATH=$work/old:$PATH tests/fixtures/make.sh "$work/fixture.tar.gz" >"$work/make.log" 2>&1 || {
    cat "$work/make.log"
    exit 1
}
seed=${CHUNKMILL_SEED:-$RANDOM}
echo "CHUNKMILL_SEED=$seed"
"$work/old/record_log" "$seed" 20 | gzip --fast >"$work/logs.gz"
CHUNKMILL_FIXTURE=$work/fixture.tar.gz CHUNKMILL_LOGS=$work/logs.gz \
    cargo test --workspace --test cluster -- fixture::three_masters replay::

cargo build --quiet --workspace --bins --examples
export PATH=$repository/target/debug:$PATH CHUNKMILL_CLUSTER=$work/cluster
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
mapreduce pipeline --local count.toml --json | grep -q '"unchanged"'
echo "upgrade from $last_release: passed"
