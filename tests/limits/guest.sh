#!/usr/bin/env bash
# What run.sh runs in its virtual machine. These tasks have no end but the one that Chunkmill gives them.
# shellcheck disable=SC2016
set -eEuo pipefail
[[ -e /etc/systemd/system/stories.service ]] || { echo "this runs only in run.sh's machine" >&2 && exit 1; }
trap 'echo "failed at line $LINENO"; tail -n 15 /run/chunkmill-*.log; dmesg | tail' ERR

unit=/sys/fs/cgroup/system.slice/chunkmill-node.service
fork_bomb='b() { b | b & sleep 1000; }; b'

wait_until() {
    for _ in {1..60}; do
        "$@" >/dev/null 2>&1 && return
        sleep 0.5
    done
    echo "waited in vain for: $*"
    return 1
}

# Runs a mapper, where the story's `place` says. With the usual buffers, a small node would start one task at a time.
job() {
    mapreduce run "${place[@]}" --input /in --output "/out-$RANDOM" --reducers 0 --max-attempts 1 --quiet \
        --task-memory 64MiB --mapper "$@"
}

dies() {
    local said began=$SECONDS
    said=$(job "$1" 2>&1) && return 1
    echo "$1 ($((SECONDS - began)) s): $(grep -A 1 -m 1 'failed on' <<<"$said" || echo "$said")"
    [[ $said == *"$2"* ]]
}

daemons() {
    systemctl show --value --property MainPID chunkmill-master chunkmill-node
}

has_no_task_cgroup() {
    [[ -z $(find $unit/tasks -mindepth 1 -type d) ]]
}

# The node's unit gets these lines, and its log must then say what is given.
restart_node() {
    mkdir -p /etc/systemd/system/chunkmill-node.service.d
    printf '[Service]\n%b\n' "$1" >/etc/systemd/system/chunkmill-node.service.d/story.conf
    systemctl daemon-reload
    systemctl stop chunkmill-node
    : >/run/chunkmill-node.log
    systemctl start chunkmill-node
    wait_until grep "tasks are limited .*$2" /run/chunkmill-node.log
    grep -o 'tasks are limited.*' /run/chunkmill-node.log
    wait_until dfs cat /in
    place=(--cluster /root/ada)
}

# Another job's task holds some memory throughout, and must end well. A task that holds `$1` MB has room beside it.
runaways_die_alone() {
    local before neighbour
    before=$(daemons)
    job '(head -c 40000000 /dev/zero; sleep 4711 || true) | tail -n 1 >/dev/null' &
    neighbour=$!
    wait_until pgrep -f '^sleep 4711'
    job "dd if=/dev/zero of=/dev/null bs=${1}M count=1"
    dies 'tail /dev/zero' 'killed for memory'
    dies 'cat /dev/zero >"$TMPDIR/in-memory"' 'killed for memory'
    dies 'while :; do (head -c 8000000 /dev/zero; sleep 1000) | tail -n 1 & sleep 0.1; done' 'killed for memory'
    dies "$fork_bomb" 'processes and threads'
    kill "$(pgrep -f '^sleep 4711')"
    wait $neighbour
    [[ $(daemons) == "$before" && -z $(pgrep -f '^sleep 1000' || true) ]]
}

with_cgroups() {
    restart_node '' 'by cgroups v2'
    grep -q '/node$' "/proc/$(systemctl show --value --property MainPID chunkmill-node)/cgroup"
    for who in "--cluster /root/ada" ""; do
        read -ra place <<<"$who"
        job 'set -e; grep -q /tasks/ /proc/self/cgroup; own=/sys/fs/cgroup$(cut -d : -f 3 /proc/self/cgroup)
            [ "$(cat $own/cpu.weight)" = 200 ]
            if echo max >$own/memory.max || echo 0 >$own/../../node/cgroup.procs || mkdir $own/a; then exit 1; fi' \
            --cores 2
    done
    place=(--cluster /root/ada)
    runaways_die_alone 400
    wait_until has_no_task_cgroup
}

# The node is stopped meanwhile, so only the kernel can end the task.
faster_than_the_watchdog() {
    local node failure
    sed -i 's/^\[node\]/&\nmemory-limit = "100MiB"/' "$settings"
    restart_node '' 'by cgroups v2'
    sed -i /^memory-limit/d "$settings"
    node=$(systemctl show --value --property MainPID chunkmill-node)
    dies 'sleep 4713 || true; tail /dev/zero' 'at a peak of 132.0 MiB; all tasks together may have 100.0 MiB' &
    failure=$!
    wait_until pgrep -f '^sleep 4713'
    kill -STOP "$node"
    kill "$(pgrep -f '^sleep 4713')"
    wait_until grep '^oom_kill [1-9]' $unit/tasks/memory.events
    kill -CONT "$node"
    wait $failure
}

in_a_small_unit() {
    restart_node 'MemoryMax=500M' 'by cgroups v2'
    runaways_die_alone 250
}

# systemd would clear the unit's cgroup itself, so this node finds one that is made to look like a dead node's.
after_a_crash() {
    cat >/usr/bin/crashed-node <<END
mkdir -p $unit/tasks/7 $unit/node
sh -c 'echo 0 >$unit/tasks/7/cgroup.procs; sleep 4712 &'
echo 0 >$unit/node/cgroup.procs
exec chunkmill node --dir /var/lib/chunkmill/node
END
    restart_node 'ExecStart=\nExecStart=/bin/sh /usr/bin/crashed-node' 'by cgroups v2'
    has_no_task_cgroup
    [[ -z $(pgrep -f '^sleep 4712' || true) ]]
    job cat
}

without_cgroups() {
    restart_node 'Delegate=no' 'not by cgroups'
    [[ ! -e $unit/tasks ]]
    runaways_die_alone 400
}

local_job() {
    place=(--local)
    runaways_die_alone 400
}

ip link set lo up
# Forks are slow under emulation.
echo 1500 >/proc/sys/kernel/pid_max
systemctl daemon-reexec
chmod 1777 /tmp /var/tmp
uname -sr
chunkmill init --listen 127.0.0.1:7070 --set replicas=1
settings=/var/lib/chunkmill/node/daemon.toml
grep -qF '[node]' $settings || echo '[node]' >>$settings
sed -i 's/^\[node\]/&\nslots = 2/' $settings
echo word | tee /in | dfs put - /in
chunkmill join "$(chunkmill invite --role user --name ada --write /)" --dir /root/ada
(($#)) || set -- with_cgroups faster_than_the_watchdog in_a_small_unit after_a_crash without_cgroups local_job
for story; do
    echo "== $story"
    $story
done
echo "every story has passed"
