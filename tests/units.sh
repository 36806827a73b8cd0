#!/usr/bin/env bash
# Boots systemd in namespaces of its own, and there installs the Debian package afresh and as an upgrade. It needs root.
#
#     tests/units.sh PACKAGE EARLIER_PACKAGE
#
# What it boots has its own root folder, processes, network and control group, and no units but the package's.
set -euo pipefail

# Runs as the first process of the new namespaces.
boot() {
    local root=$work/root
    mount -t tmpfs -o mode=755 none "$root"
    cd "$root"
    mkdir -p dev proc root run sys tmp old
    for folder in etc usr var; do
        mkdir -p $folder layers/$folder/{upper,work}
        mount -t overlay -o "lowerdir=/$folder,upperdir=layers/$folder/upper,workdir=layers/$folder/work" none $folder
    done
    find /bin /sbin /lib* -maxdepth 0 -type l -exec cp -P {} . \;
    chmod 1777 tmp
    cp "$work"/*.deb root/
    mount -t tmpfs -o mode=755 none dev
    cp -a /dev/{null,zero,full,random,urandom,tty,fd,stdin,stdout,stderr} dev/
    mkdir dev/{pts,shm}
    mount -t devpts -o newinstance,ptmxmode=666 none dev/pts
    mount -t tmpfs none dev/shm
    ln -s pts/ptmx dev/ptmx
    mount -t proc none proc
    mount --bind -o ro proc/sys proc/sys
    mount -t sysfs -o ro none sys
    mount -t cgroup2 none sys/fs/cgroup
    mount -t tmpfs -o mode=755 none run
    # The kernel lets a task have a /proc of its own only where one is mounted whole.
    mkdir -m 700 run/whole-proc
    mount -t proc none run/whole-proc
    for folder in {etc,usr/lib}/systemd/system usr/lib/systemd/system-generators; do
        mount -t tmpfs -o mode=755 none "$folder"
    done
    for target in sysinit basic multi-user shutdown network-online; do
        printf '[Unit]\nDefaultDependencies=no\n' >usr/lib/systemd/system/$target.target
    done
    mkdir etc/systemd/system/service.d
    printf '[Service]\nStandardOutput=append:/run/units.log\n' >etc/systemd/system/service.d/log.conf
    # Images for containers have this, so that packages start nothing.
    rm -f usr/sbin/policy-rc.d
    pivot_root . old
    umount --lazy /old
    exec env -i container=test setpriv --bounding-set=-sys_time,-sys_module,-sys_boot \
        /usr/lib/systemd/systemd --system --unit=multi-user.target
}

wait_until() {
    for _ in {1..600}; do
        "$@" >/dev/null 2>&1 && return
        sleep 0.1
    done
    echo "waited in vain for: $*" >&2
    return 1
}

account_of() {
    stat -c %U "/proc/$(systemctl show --value --property MainPID "chunkmill-$1")"
}

form_cluster() {
    chunkmill init --listen 127.0.0.1:7070 --set replicas=1
    echo precious | dfs put - /in
}

check_cluster() {
    wait_until dfs cat /in
    [[ $(account_of master) == chunkmill-master && $(account_of node) == chunkmill ]]
    [[ -z $(find /var/lib/chunkmill/master ! -user chunkmill-master) ]]
    setpriv --reuid chunkmill --regid chunkmill --clear-groups \
        sh -ec 'cd /var/lib/chunkmill; test -r node/member.key; test ! -r master/member.key; test ! -w .'

    chunkmill join "$(chunkmill invite --role user --name ada --write /)" --dir /root/ada
    touch /tmp/outside
    # shellcheck disable=SC2016
    mapreduce run --cluster /root/ada --input /in --output /out --reducers 0 --max-attempts 1 --mapper \
        'set -e; cat; id -un; touch /tmp/a; chmod 600 /tmp/a; [ ! -e /tmp/outside ]; [ ! -e /var/lib/chunkmill/master ]'
    [[ $(dfs cat '/out/part-*') == $'precious\nchunkmill' ]]

    systemctl restart chunkmill-master chunkmill-node
    wait_until dfs cat /in
    dpkg --remove chunkmill
    [[ $(systemctl is-active chunkmill-master chunkmill-node) == $'inactive\ninactive' ]]
}

fresh() {
    dpkg --install new.deb
    [[ $(systemctl is-active chunkmill-master chunkmill-node) == $'inactive\ninactive' ]]
    form_cluster
    check_cluster
}

# The daemons run during this upgrade, against the manual's advice.
upgraded() {
    dpkg --install earlier.deb
    form_cluster
    [[ $(account_of master) == chunkmill ]]
    dpkg --install new.deb
    check_cluster
}

shut_down() {
    if [[ -n $machine ]]; then
        kill -KILL "$machine" || true
        wait "$machine" 2>/dev/null || true
        machine=
    fi
    [[ ! -d $group ]] || wait_until find "$group" -depth -type d -delete
}

inside() {
    nsenter --all --target "$init" --root --wd env -i --chdir /root HOME=/root PATH=/usr/sbin:/usr/bin "$@"
}

has_booted() {
    init=$(xargs <"/proc/$machine/task/$machine/children")
    grep -qx systemd "/proc/$init/comm" && inside systemctl is-active multi-user.target
}

groups=$(findmnt --noheadings --first-only --types cgroup2 --output TARGET)
group=$groups$(sed -n 's/^0:://p' /proc/self/cgroup)/chunkmill-units-$$
machine=
work=$(mktemp -d)
trap 'shut_down; rm -rf "$work"' EXIT
mkdir "$work/root"
ln -s "$(realpath "$1")" "$work/new.deb"
ln -s "$(realpath "$2")" "$work/earlier.deb"
export work
export -f boot

for story in fresh upgraded; do
    mkdir "$group"
    (
        echo $BASHPID >"$group/cgroup.procs"
        exec setsid unshare --mount --pid --net --ipc --uts --cgroup --kill-child bash -euo pipefail -c boot
    ) </dev/null >"$work/log" 2>&1 &
    machine=$!
    steps="$(declare -f wait_until account_of form_cluster check_cluster $story); set -x; $story"
    if ! { wait_until has_booted && inside bash -euo pipefail -c "$steps"; } >>"$work/log" 2>&1; then
        grep -v '^+* \(for _\|sleep\)' "$work/log" | tail -n 50 >&2
        inside sh -c 'systemctl status "chunkmill-*"; tail -n 30 /run/units.log' >&2
        exit 1
    fi
    shut_down
done
