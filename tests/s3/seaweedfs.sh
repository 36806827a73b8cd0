#!/usr/bin/env bash
# Runs jobs and `dfs sync` against SeaweedFS's S3 server on loopback, and checks the results with rclone. All of
# Chunkmill's requests pass through a proxy that throttles some and cuts others.
#
# Both come from conda-forge, and are installed under target/.
# CHUNKMILL_PROGRAMS names a folder with the three programs; without it, they are built.
set -euo pipefail
programs=${CHUNKMILL_PROGRAMS:+$(realpath "$CHUNKMILL_PROGRAMS")}
cd "$(dirname "$0")/../.."
repository=$PWD
target=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}")

if ! command -v micromamba >/dev/null; then
    echo "SeaweedFS is not tried: there is no micromamba to install it with" >&2
    exit 0
fi
installed=$target/seaweedfs-4.18
[[ -x $installed/bin/rclone ]] ||
    micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$installed" seaweedfs=4.18 rclone=1.73.3
if [[ -z $programs ]]; then
    cargo build --workspace --bins --examples --locked
    programs=$target/debug
fi

scratch=$(mktemp -d)
cd "$scratch"
mkdir server in
# Nothing below gets a proxy, a profile or credentials of the user's.
unset "${!AWS_@}" "${!RCLONE_@}" "${!XDG_@}" {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
export HOME=$scratch PATH=$programs:$PATH CHUNKMILL_CLUSTER=$scratch/cluster LC_ALL=C AWS_EC2_METADATA_DISABLED=true
coproc server { python3 -B "$repository/tests/benchmark/peers/s3_server.py" "$installed" "$scratch/server" tester not-a-secret; }
server_pid=$! server_input=${server[1]}
finish() {
    chunkmill local down --dir "$CHUNKMILL_CLUSTER" >/dev/null 2>&1 || true
    exec {server_input}>&-
    wait "$server_pid" || true
    rm -rf "$scratch"
}
trap finish EXIT
trap 'echo "failed at line $LINENO" >&2' ERR
chunkmill local up --dir "$CHUNKMILL_CLUSTER" --nodes 2 --set replicas=2 >/dev/null
read -r url <&"${server[0]}"
# The proxy's input stays open for as long as the server runs.
exec {proxy}< <(
    exec {server_input}>&-
    tail --pid "$server_pid" --sleep-interval 0.1 --follow /dev/null |
        python3 -B "$repository/tests/s3/faulty_proxy.py" "$url" faults
)
read -r faulty_url <&"$proxy"
export AWS_ENDPOINT_URL=$faulty_url AWS_ACCESS_KEY_ID=tester AWS_SECRET_ACCESS_KEY=not-a-secret

rclone() {
    "$installed/bin/rclone" --quiet --s3-provider SeaweedFS --s3-endpoint "$url" \
        --s3-access-key-id tester --s3-secret-access-key not-a-secret "$@"
}
parts() { rclone cat --include 'part-*' --checkers 1 ":s3:data/$1"; }
same() { [[ $1 == "$2" ]] || { echo "expected $2, and got $1" >&2 && return 1; }; }
fails() { ! "${@:2}" 2>error >/dev/null && grep -q "$1" error; }

# More objects than one page lists, a name that needs escaping, and an object of several ranges and parts.
mkdir in/many in/few
for number in {1..1050}; do echo "word $number" >"in/many/$number"; done
echo "odd name" >'in/few/a b+c%41&=é'
seq 1000 | gzip >in/few/numbers.gz
head -c 20000000 /dev/urandom >in/few/.large
rclone copy --transfers 16 in :s3:data/in
rclone rcat :s3:data/csv/a.csv <<<$'id,name\n1,a\n2,b'
{ cat in/many/* in/few/a* && seq 1000; } | tr ' ' '\n' | sort | uniq -c | awk '{ print $2 "\t" $1 }' | sort >counts

for where in local cluster; do
    echo "jobs: $where"
    run=(mapreduce run --quiet)
    [[ $where == cluster ]] || run+=(--local)
    out=s3://data/$where
    "${run[@]}" wordcount --input s3://data/in --output "$out/counts" --reducers 3
    parts "$where/counts" | sort | cmp - counts
    fails "already exists" "${run[@]}" sort --input s3://data/csv --output "$out/counts"
    "${run[@]}" --mapper true --reducers 0 --input s3://data/csv --output "$out/counts" --overwrite
    same "$(rclone lsf --format ps ":s3:data/$where/counts" | xargs)" "_SUCCESS;0 part-00000;0"

    # The second run has the server copy what the first has written.
    for copy in each again; do
        "${run[@]}" --each-file cat --incremental --input s3://data/in/few s3://data/in/few/.large --output "$out/$copy"
        rclone check --download --one-way in/few ":s3:data/$where/$copy"
    done

    "${run[@]}" convert --input s3://data/csv --output "$out/table" --output-format parquet
    "${run[@]}" --mapper cat --reducers 0 --input "$out/table" --columns name --where 'id > 1' --output "$out/rows"
    same "$(parts "$where/rows")" '{"name":"b"}'

    fails map-0 "${run[@]}" --each-file 'grep -a odd || exit 3' --input s3://data/in/few --output "$out/failed"
    same "$(rclone lsf -R --files-only --include '/failed/**' ":s3:data/$where")" ""
    AWS_SECRET_ACCESS_KEY=wrong fails SignatureDoesNotMatch "${run[@]}" sort --input s3://data/csv --output "$out/denied"
done

echo "versions"
rclone mkdir :s3:versioned
rclone backend versioning :s3:versioned Enabled >/dev/null
for name in 1 '2 é+' 3; do rclone rcat ":s3:versioned/in/$name" <<<same; done
for where in local cluster; do
    run=(mapreduce run --quiet --reducers 0 --input s3://versioned/in --overwrite --output "s3://data/$where/versions")
    [[ $where == cluster ]] || run+=(--local)
    "${run[@]}" --mapper cat
    same "$(parts "$where/versions" | xargs)" "same same same"
    # The task's first attempt fails once the object has been written again, with the same ETag.
    mkdir "gate-$where"
    gate=$scratch/gate-$where
    fails "in/2 é+: it has been changed" "${run[@]}" --no-backup-tasks \
        --mapper "[ -e $gate/open ] || { touch $gate/waits; until [ -e $gate/open ]; do sleep 0.05; done; exit 1; }; cat" &
    until [[ -e $gate/waits ]]; do kill -0 $! && sleep 0.05; done
    rclone rcat ':s3:versioned/in/2 é+' <<<same
    touch "$gate/open"
    wait $!
done

echo "sync"
same "$(dfs sync s3://data/in /in | sed 's/ (.*)//')" "1053 files sent, 0 unchanged"
same "$(dfs sync s3://data/in /in | sed 's/ (.*)//')" "0 files sent, 1053 unchanged"
rclone rcat :s3:data/back/extra <<<extra
dfs sync --delete /in/few s3://data/back >/dev/null
rclone check --download in/few :s3:data/back
for name in turns/file turns turns/d/file; do
    dfs rm -r -f /shape
    dfs put - "/shape/$name" <<<"$name"
    dfs sync --delete /shape s3://data/shape >/dev/null
    same "$(rclone lsf -R --files-only :s3:data/shape)" "$name"
done
same "$(sed 's/ [A-Z]*$//' faults | sort -u | paste -s -d ,)" "answer cut,answer lost,request cut,throttled"
same "$(rclone backend list-multipart-uploads :s3:data | grep -e '"Key"' -e UploadId || true)" ""
echo "all passed"
