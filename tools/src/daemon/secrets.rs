//! The folders of this machine that a node's tasks must not see.

use std::fs;
use std::path::{Path, PathBuf};

use chunkmill_common::identity::ClusterFolder;

use crate::cli;

const SYSTEM_FOLDER: &str = "/var/lib/chunkmill";

/// `node` is the node's own folder. Those that do not exist yet are hidden once they do.
pub fn folders(node: &Path, disks: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut folders = vec![node.to_owned(), SYSTEM_FOLDER.into()];
    folders.extend(cli::data_folder());
    match node.parent() {
        // It holds an admin's key, and the folders of the other daemons.
        Some(cluster) if ClusterFolder::exists(cluster) => folders.push(cluster.to_owned()),
        Some(parent) if node.ends_with("node") => folders.extend(["master", "joined"].map(|name| parent.join(name))),
        _ => {}
    }
    folders.extend(disks);
    // A part may have been moved to another disk, and a link left in its place.
    let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
    let moved: Vec<_> = entries.filter(|path| path.is_symlink() && path.is_dir()).collect();
    folders.extend(moved);
    folders
}
