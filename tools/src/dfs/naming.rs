//! How `put`, `get`, `cp` and `mv` name their targets: as `cp` does. Local and DFS paths follow the same rules.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use chunkmill_dfs::EntryKind;

pub struct CopySource {
    /// As typed, or as a pattern gave it.
    pub path: PathBuf,
    pub kind: EntryKind,
}

impl CopySource {
    /// A source that ends in `.` or `..`, or is the root, has no name: it stands for its contents.
    pub fn name(&self) -> Option<&OsStr> {
        let last = self.path.as_os_str().as_bytes().rsplit(|&byte| byte == b'/').find(|name| !name.is_empty());
        last.filter(|&name| name != b"." && name != b"..").map(OsStr::from_bytes)
    }

    pub fn is_folder(&self) -> bool {
        self.kind == EntryKind::Folder
    }
}

/// Whether the path, as typed, can only be a folder.
pub fn names_a_folder(path: &Path) -> bool {
    let text = path.as_os_str().as_bytes();
    text.ends_with(b"/") || text.ends_with(b"/.")
}

/// The path that each source gets. `existing` is what is at `target` now.
pub fn targets(sources: &[CopySource], target: &Path, existing: Option<EntryKind>) -> anyhow::Result<Vec<PathBuf>> {
    let shown = target.display();
    let plain: PathBuf = target.components().collect();
    match existing {
        Some(EntryKind::Folder) => {}
        None if names_a_folder(target) => {}
        _ if sources.len() == 1 && !names_a_folder(target) => return Ok(vec![plain]),
        Some(EntryKind::File) => bail!("{} is a file, and a folder is needed there; choose another", plain.display()),
        None => bail!("{} sources need a folder, and {shown} does not exist; write {shown}/ to make it", sources.len()),
    }
    let targets: Vec<_> =
        sources.iter().map(|source| source.name().map_or_else(|| plain.clone(), |name| plain.join(name))).collect();
    let mut seen = HashMap::new();
    for (source, target) in sources.iter().zip(&targets) {
        if let Some(earlier) = seen.insert(target, source) {
            let (first, second) = (earlier.path.display(), source.path.display());
            bail!("{first} and {second} would both become {}; give each its own target", target.display());
        }
    }
    Ok(targets)
}

pub fn refuse_folders(sources: &[CopySource], recursive: bool) -> anyhow::Result<()> {
    for source in sources {
        let shown = source.path.display();
        ensure!(recursive || !source.is_folder(), "{shown} is a folder; use -r to take it with all that it holds");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use chunkmill_dfs::EntryKind::{File, Folder};

    use super::*;

    fn name(sources: &[&str], target: &str, existing: Option<EntryKind>) -> String {
        let sources: Vec<_> = sources.iter().map(|path| CopySource { path: path.into(), kind: Folder }).collect();
        match targets(&sources, Path::new(target), existing) {
            Ok(targets) => targets.iter().map(|path| path.to_str().unwrap()).collect::<Vec<_>>().join(" "),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn targets_are_named_as_cp_names_them() {
        assert_eq!(name(&["x/a"], "/t", None), "/t");
        assert_eq!(name(&["x/a"], "/t", Some(File)), "/t");
        assert_eq!(name(&["x/a/"], "/t", Some(Folder)), "/t/a");
        assert_eq!(name(&["x/a", "b"], "/t/", None), "/t/a /t/b");
        assert_eq!(name(&["x/a/."], "/t", Some(Folder)), "/t");
        assert_eq!(name(&[".."], "/t/.", None), "/t");
    }

    #[test]
    fn targets_that_cannot_work_are_refused() {
        assert!(name(&["a", "b"], "/t", None).contains("write /t/ to make it"));
        assert!(name(&["a", "b"], "/t", Some(File)).contains("/t is a file"));
        assert!(name(&["a"], "/t/", Some(File)).contains("/t is a file"));
        assert!(name(&["x/a", "y/a"], "/t/", None).contains("x/a and y/a would both become /t/a"));
    }
}
