#!/usr/bin/env bash
# Builds the Debian package, and prints its path.
#
#     tools/debian/build.sh [PROGRAMS [OUTPUT]]
#
# PROGRAMS is a folder that holds chunkmill, dfs and mapreduce; without it they are built. OUTPUT is target/debian.
set -euo pipefail
umask 022
here=$(cd "$(dirname "$0")" && pwd)
repository=${here%/tools/debian}
programs=${1:-$repository/target/release}
output=${2:-$repository/target/debian}

if ! command -v dpkg-shlibdeps >/dev/null; then
    echo "dpkg-shlibdeps is missing; install the package dpkg-dev" >&2
    exit 1
fi
if (($# == 0)); then
    (cd "$repository" && cargo build --release --locked --package chunkmill --target-dir target)
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
install -D --strip -t "$root/usr/bin" "$programs"/{chunkmill,dfs,mapreduce}
install -D -m 644 -t "$root/usr/lib/systemd/system" "$here"/*.service
install -D -m 644 -t "$root/usr/lib/sysctl.d" "$here/30-chunkmill.conf"
install -D -m 644 -t "$root/usr/share/chunkmill" "$here/apparmor"
install -D -m 644 -t "$root/usr/share/chunkmill/monitoring" "$repository"/tools/monitoring/*
install -D -m 644 -t "$root/usr/share/doc/chunkmill" "$repository"/{README,CONTRIBUTING}.md
install -D -m 644 -t "$root/usr/share/doc/chunkmill/tests" "$repository/tests/README.md"
cp -r --no-preserve=mode "$repository/docs" "$root/usr/share/doc/chunkmill"
"$programs/chunkmill" manuals "$root/usr/share"
gzip -9n "$root"/usr/share/man/man1/*

# dpkg-shlibdeps runs only beside a control file, though it needs nothing from it.
install -D /dev/null "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O root/usr/bin/*)
version=$("$programs/chunkmill" --version)
install -D -t "$root/DEBIAN" "$here"/{postinst,prerm,postrm}
cat >"$root/DEBIAN/control" <<END
Package: chunkmill
Version: ${version##* }
Architecture: $(dpkg --print-architecture)
Maintainer: ${DEBFULLNAME:-The Chunkmill maintainers} <${DEBEMAIL:-root@localhost}>
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Depends: ${libraries#shlibs:Depends=}, init-system-helpers, passwd
Section: net
Priority: optional
Description: MapReduce over its own replicated file system
 Stores files in replicated chunks on a cluster of Linux machines, and runs
 scripts, Rust programs and Hadoop Streaming jobs beside them.
END
(cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)

mkdir -p "$output"
package=$output/chunkmill_${version##* }_$(dpkg --print-architecture).deb
dpkg-deb --root-owner-group --build "$root" "$package" >/dev/null
echo "$package"
