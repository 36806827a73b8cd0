//! Works out, before anything changes, how incoming trees fit among what their targets already hold.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use chunkmill_dfs::EntryKind::{self, File, Folder};

/// A file or a folder on its way from `source` to `target`.
pub struct CopyItem<S> {
    pub source: S,
    pub target: PathBuf,
    pub kind: EntryKind,
    pub size: u64,
    /// Zero for what the user named.
    pub depth: usize,
}

/// The fewest items which, each moved whole to its target, bring everything in. Folders merge with folders; a file
/// replaces a file only with `force`; anything else in the way is an error.
pub async fn plan<S>(
    items: &[CopyItem<S>],
    force: bool,
    existing: impl AsyncFn(&[&Path]) -> anyhow::Result<Vec<Option<EntryKind>>>,
) -> anyhow::Result<Vec<&CopyItem<S>>> {
    let mut targets = HashSet::new();
    if let Some(twice) = items.iter().find(|item| !targets.insert(&item.target)) {
        bail!("two sources would both become {}; give each its own target", twice.target.display());
    }
    let mut steps = Vec::new();
    let mut level: Vec<_> = items.iter().filter(|item| item.depth == 0).collect();
    while let Some(depth) = level.first().map(|item| item.depth) {
        let found = existing(&Vec::from_iter(level.iter().map(|item| item.target.as_path()))).await?;
        let mut merged = HashSet::new();
        for (item, found) in level.into_iter().zip(found) {
            if (item.kind, found) == (Folder, Some(Folder)) {
                merged.insert(Some(item.target.as_path()));
            } else {
                check_target(&item.target, item.kind, found, force)?;
                steps.push(item);
            }
        }
        level = items.iter().filter(|item| item.depth == depth + 1 && merged.contains(&item.target.parent())).collect();
    }
    let moved: HashSet<_> = steps.iter().map(|step| step.target.as_path()).collect();
    for step in &steps {
        if let Some(outer) = step.target.ancestors().skip(1).find(|folder| moved.contains(folder)) {
            let (inner, outer) = (step.target.display(), outer.display());
            bail!("one source would become {outer}, and another {inner} in it; make {outer} first");
        }
    }
    Ok(steps)
}

/// Whether something of this kind may take the target's name.
pub fn check_target(target: &Path, kind: EntryKind, found: Option<EntryKind>, force: bool) -> anyhow::Result<()> {
    let target = target.display();
    match (kind, found) {
        (_, None) => {}
        (File, Some(File)) => ensure!(force, "{target} already exists; choose another name, or replace it with -f"),
        (Folder, Some(File)) => bail!("{target} is a file, and a folder is needed there; move or remove it first"),
        (_, Some(Folder)) => bail!("{target} is a folder, which is never replaced; move or remove it first"),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Folders are written with a final slash.
    async fn steps(incoming: &[&str], present: &[&str], force: bool) -> String {
        let kind = |path: &str| if path.ends_with('/') { Folder } else { File };
        let item = |path: &&str| {
            let depth = Path::new(path).components().count() - 1;
            CopyItem { source: (), target: path.into(), kind: kind(path), size: 0, depth }
        };
        let items: Vec<_> = incoming.iter().map(item).collect();
        let kind_at = |path: &&Path| present.iter().find(|text| Path::new(text) == *path).map(|text| kind(text));
        let existing = async |paths: &[&Path]| Ok(paths.iter().map(kind_at).collect());
        match plan(&items, force, existing).await {
            Ok(steps) => steps.iter().map(|step| step.target.to_str().unwrap()).collect::<Vec<_>>().join(" "),
            Err(error) => error.to_string(),
        }
    }

    #[tokio::test]
    async fn trees_move_whole_where_nothing_is_in_the_way() {
        let tree = ["t/", "t/a", "t/new/", "t/new/b", "t/old/", "t/old/c"];
        assert_eq!(steps(&tree, &[], false).await, "t/");
        assert_eq!(steps(&tree, &["t/", "t/old/"], false).await, "t/a t/new/ t/old/c");
        assert_eq!(steps(&tree, &["t/", "t/old/", "t/old/c"], true).await, "t/a t/new/ t/old/c");
        assert!(steps(&tree, &["t/", "t/old/", "t/old/c"], false).await.starts_with("t/old/c already exists"));
        assert!(steps(&tree, &["t/", "t/old"], true).await.contains("is a file"));
        assert!(steps(&tree, &["t/", "t/a/"], true).await.starts_with("t/a is a folder"));
    }
}
