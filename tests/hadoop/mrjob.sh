#!/usr/bin/env bash
# Runs a job under mrjob from PyPI, with "-r inline" and on a local cluster with "-r hadoop", and compares the two.
#
#     tests/hadoop/mrjob.sh [PROGRAMS]
#
# PROGRAMS is the folder that holds chunkmill, by default $CHUNKMILL_PROGRAMS or target/debug.
set -euo pipefail
repository=$(cd "$(dirname "$0")/../.." && pwd)
programs=$(cd "${1:-${CHUNKMILL_PROGRAMS:-$repository/target/debug}}" && pwd)

python=$repository/target/mrjob
if [[ ! -x $python/bin/mrjob ]]; then
    python3 -m venv "$python"
    # The other two stand in for modules that mrjob imports and that later Pythons have dropped.
    "$python/bin/pip" install --quiet mrjob==0.7.4 setuptools 'standard-pipes; python_version >= "3.13"'
fi

work=$(mktemp -d)
export PATH=$programs:$python/bin:$PATH CHUNKMILL_CLUSTER=$work/cluster
trap 'chunkmill local down >/dev/null; rm -rf "$work"' EXIT
trap 'tail -n 40 "$work"/*.log >&2' ERR
cd "$work"
chunkmill local up --nodes 2 --set replicas=2 >/dev/null

job=(python3 "$repository/tests/hadoop/common_words.py" --no-conf)
hadoop=(-r hadoop --hadoop-bin "chunkmill hadoop" --hadoop-streaming-jar hadoop-streaming.jar)
gzip <"$repository/docs/architecture.md" >more.gz
inputs=("$repository/README.md" more.gz)

"${job[@]}" -r inline "${inputs[@]}" >inline.out 2>inline.log
"${job[@]}" "${hadoop[@]}" "${inputs[@]}" >hadoop.out 2>hadoop.log
[[ -s inline.out ]]
diff inline.out hadoop.out

# The inline runner prints a step's counters more than once, as they grow.
counters() { awk -F= '/^\t\t(lines|different .*)=/ { last[$1] = $0 } END { for (name in last) print last[name] }' "$1" | sort; }
[[ $(counters inline.log | wc -l) == 3 ]]
diff <(counters inline.log) <(counters hadoop.log)
[[ -z $(chunkmill hadoop fs -ls -C tmp/mrjob) ]]

if "${job[@]}" "${hadoop[@]}" -D mapreduce.map.maxattempts=1 <<<"fail here" 2>failure.log; then false; fi
sed -n '/Probable cause of failure/,$p' failure.log | grep 'a line that cannot be taken' >/dev/null
echo "mrjob: passed"
