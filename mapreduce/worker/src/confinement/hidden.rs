//! Finds what must be hidden from tasks, and every path by which it can be reached.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The real paths of those folders that exist, under every mount that shows them. None holds another.
pub fn resolve(folders: &[PathBuf]) -> Vec<PathBuf> {
    let mounts = parse_mounts(&fs::read("/proc/self/mountinfo").unwrap_or_default());
    let real = |folder: &PathBuf| match folder.canonicalize() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
        // A disk that fails now may answer the task.
        found => Some(found.unwrap_or_else(|_| folder.clone())),
    };
    let mut paths: Vec<_> = folders.iter().filter_map(real).collect();
    // A disk may be mounted inside a hidden folder, and elsewhere too.
    let inner =
        mounts.iter().map(|mount| &mount.point).filter(|point| paths.iter().any(|path| point.starts_with(path)));
    let aliases: Vec<_> = paths.iter().chain(inner).flat_map(|path| aliases(path, &mounts)).collect();
    paths.extend(aliases.into_iter().filter(|alias| alias.exists()));
    paths.sort();
    paths.dedup_by(|later, earlier| later.starts_with(earlier));
    paths
}

/// The files and folders under `top` that this account can read, and not every account. For root, `/etc/shadow` is one.
pub fn private_files(top: &Path) -> Vec<PathBuf> {
    let (mut found, mut entries) = (Vec::new(), walkdir::WalkDir::new(top).into_iter());
    while let Some(entry) = entries.next() {
        let Ok(entry) = entry else { continue };
        if entry.metadata().is_ok_and(|file| file.mode() & libc::S_IROTH == 0) {
            if entry.file_type().is_dir() {
                entries.skip_current_dir();
            }
            found.push(entry.into_path());
        }
    }
    found.retain(|path| rustix::fs::access(path, rustix::fs::Access::READ_OK).is_ok());
    found
}

/// The folder `root` of a file system, shown at `point`.
struct Mount {
    device: PathBuf,
    root: PathBuf,
    point: PathBuf,
}

fn parse_mounts(table: &[u8]) -> Vec<Mount> {
    let mount = |line: &[u8]| {
        let mut fields = line.split(|&byte| byte == b' ').skip(2).map(unescape);
        Some(Mount { device: fields.next()?, root: fields.next()?, point: fields.next()? })
    };
    table.split(|&byte| byte == b'\n').filter_map(mount).collect()
}

/// The kernel writes blanks and backslashes in octal, as `\040`.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        bytes.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

/// Where mounts show the folder, or a part of it.
fn aliases(folder: &Path, mounts: &[Mount]) -> Vec<PathBuf> {
    let holders = mounts.iter().filter_map(|mount| Some((mount, folder.strip_prefix(&mount.point).ok()?)));
    let Some((home, below)) = holders.max_by_key(|(mount, _)| mount.point.as_os_str().len()) else { return Vec::new() };
    let on_device = home.root.join(below);
    let shown = |mount: &Mount| match on_device.strip_prefix(&mount.root) {
        Ok(below) => Some(mount.point.components().chain(below.components()).collect()),
        Err(_) => mount.root.starts_with(&on_device).then(|| mount.point.clone()),
    };
    mounts.iter().filter(|mount| mount.device == home.device).filter_map(shown).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_others_cannot_read_is_private() {
        use std::os::unix::fs::PermissionsExt;
        let top = tempfile::tempdir().unwrap();
        let entries =
            [("ssl/", 0o755), ("ssl/roots", 0o644), ("ssl/keys/", 0o710), ("ssl/keys/a", 0o600), ("shadow", 0o640)];
        for (name, mode) in [("", 0o755)].into_iter().chain(entries) {
            let path = top.path().join(name);
            if name.is_empty() || name.ends_with('/') { fs::create_dir_all(&path) } else { fs::write(&path, "") }
                .unwrap();
            fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        }
        let mut found = private_files(top.path());
        found.sort();
        assert_eq!(found, ["shadow", "ssl/keys"].map(|name| top.path().join(name)));
    }

    #[test]
    fn a_folder_is_found_under_every_mount_that_shows_it() {
        let mounts = parse_mounts(
            b"1 0 8:1 / / rw - ext4 /dev/sda1 rw\n\
              2 1 8:17 / /big\\040disk rw - ext4 /dev/sdb1 rw\n\
              3 1 8:17 /mill /var/lib/chunkmill rw - ext4 /dev/sdb1 rw\n\
              4 1 8:17 /mill/node/chunks /mnt/chunks rw - ext4 /dev/sdb1 rw\n\
              5 1 8:17 /other /mnt/other rw - ext4 /dev/sdb1 rw\n",
        );
        let found = aliases(Path::new("/var/lib/chunkmill/node"), &mounts);
        assert_eq!(found, ["/big disk/mill/node", "/var/lib/chunkmill/node", "/mnt/chunks"].map(PathBuf::from));
        assert_eq!(aliases(Path::new("/home/mill"), &mounts), [PathBuf::from("/home/mill")]);
    }
}
