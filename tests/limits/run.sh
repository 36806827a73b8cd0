#!/usr/bin/env bash
# Boots Debian's kernel and systemd under QEMU, and there runs tasks that really allocate and fork without end, under
# default settings. It takes minutes, so .ci/run does not call it. It needs Debian on x86-64, with the packages
# qemu-system-x86, procps and systemd, and downloads a kernel and BusyBox into target/.
#
#     tests/limits/run.sh [STORY...]      # the stories are in guest.sh; by default, all of them
#
# CHUNKMILL_PROGRAMS names a folder with the three programs; without it, they are built.
set -euo pipefail
cd "$(dirname "$0")/../.."

command -v qemu-system-x86_64 >/dev/null || { echo "install the package qemu-system-x86" >&2 && exit 1; }
[[ -n ${CHUNKMILL_PROGRAMS:-} ]] || cargo build --quiet --workspace --bins --locked
programs=${CHUNKMILL_PROGRAMS:-target/debug}
downloads=$PWD/target/limits-guest
if [[ ! -e $downloads/bin/busybox ]]; then
    mkdir -p "$downloads"
    kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends:/ { print $2; exit }')
    (cd "$downloads" && apt-get download -qq "$kernel" busybox-static)
    dpkg-deb --fsys-tarfile "$downloads"/linux-image*.deb | tar -x -C "$downloads" ./boot
    dpkg-deb --extract "$downloads"/busybox*.deb "$downloads"
    rm "$downloads"/*.deb
fi
busybox=$downloads/bin/busybox

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/initramfs/root
units=$root/etc/systemd/system
mkdir -p "$root"/{usr/{bin,lib,lib64},dev,proc,sys,run,tmp,root,var/{tmp,lib/chunkmill}} "$units/service.d"
ln -s usr/bin usr/lib usr/lib64 "$root"
for program in chunkmill dfs mapreduce; do
    strip -o "$root/usr/bin/$program" "$programs/$program"
done
system=(/usr/lib/systemd/systemd /usr/bin/{systemctl,bash,dash,cat,true,tail,pgrep})
[[ ! -e /usr/lib/systemd/systemd-executor ]] || system+=(/usr/lib/systemd/systemd-executor)
for file in "${system[@]}" $(ldd "${system[@]}" "$programs/chunkmill" | awk '/^\t/' | grep -o '/[^ ]*' | sort -u); do
    install -D "$file" "$root$file"
done
ln -s dash "$root/usr/bin/sh"
cp "$busybox" "$root/usr/bin"
for applet in $("$busybox" --list); do
    [[ -e $root/usr/bin/$applet ]] || ln -s busybox "$root/usr/bin/$applet"
done

printf '%s:/bin/sh\n' root:x:0:0::/root chunkmill:x:900:900::/var/lib/chunkmill \
    chunkmill-master:x:901:901::/var/lib/chunkmill >"$root/etc/passwd"
printf '%s:\n' root:x:0 chunkmill:x:900 chunkmill-master:x:901 >"$root/etc/group"
echo ID=debian >"$root/etc/os-release"
cp tools/debian/*.service "$units"
cp tests/limits/guest.sh "$root/root"
for target in sysinit basic multi-user shutdown network-online; do
    printf '[Unit]\nDefaultDependencies=no\n' >"$units/$target.target"
done
printf '[Service]\nStandardOutput=append:/run/%%N.log\n' >"$units/service.d/log.conf"
cat >"$units/stories.service" <<END
[Service]
Environment=HOME=/root
OOMPolicy=continue
TasksMax=infinity
ExecStart=/bin/sh -c 'bash /root/guest.sh $* >/dev/ttyS0 2>&1; sleep 1; poweroff -f'
END

# A task's root folder cannot be changed from the kernel's first file system, so the guest moves to another.
cp "$busybox" "$work/initramfs"
cat >"$work/initramfs/init" <<'END'
#!/busybox sh
/busybox mkdir /new
/busybox mount -t tmpfs -o size=40g,mode=755 none /new
/busybox mv /root/* /new
exec /busybox switch_root /new /usr/lib/systemd/systemd --unit=stories.service
END
chmod +x "$work/initramfs/init"
(cd "$work/initramfs" && find . | "$busybox" cpio -o -H newc -R 0:0 >../initramfs.cpio 2>/dev/null)

# The guest's clock counts instructions, so that no timeout depends on how slow the emulation is.
timeout 60m qemu-system-x86_64 -m 1280 -cpu qemu64,+rdrand -icount shift=0,sleep=off \
    -nic none -display none -serial stdio -no-reboot \
    -kernel "$downloads"/boot/vmlinuz-* -initrd "$work/initramfs.cpio" \
    -append 'console=ttyS0 quiet loglevel=3 panic=-1 mitigations=off' </dev/null | tee "$work/log"
grep -q '^every story has passed' "$work/log"
