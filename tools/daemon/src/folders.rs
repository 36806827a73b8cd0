//! The folders in which Chunkmill keeps its data on a machine, and which of them tasks must not see.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Context;
use chunkmill_common::identity::ClusterFolder;
use chunkmill_dfs_node::DISK_LABEL_FILE;

/// Where the Debian package keeps the daemons' folders.
pub const SYSTEM_FOLDER: &str = "/var/lib/chunkmill";
/// The file that describes a local cluster, in that cluster's folder.
pub const LOCAL_CLUSTER_FILE: &str = "local.toml";
/// The file that configures a daemon, in that daemon's folder.
pub(crate) const CONFIG_FILE: &str = "daemon.toml";

/// The default parent of this account's clusters, credentials and daemons.
pub fn data_folder() -> anyhow::Result<PathBuf> {
    let named = env::var_os("XDG_DATA_HOME").filter(|value| !value.is_empty()).map(PathBuf::from);
    let shared = named.or_else(|| Some(env::home_dir()?.join(".local/share")));
    Ok(shared.context("there is no home folder to hold a cluster; name one with --cluster DIR")?.join("chunkmill"))
}

/// Whether `chunkmill local up` has made a cluster in the folder.
pub fn is_local_cluster(folder: &Path) -> bool {
    folder.join(LOCAL_CLUSTER_FILE).exists()
}

/// Whether this file marks its folder as a daemon's own, or as a disk of a node.
pub fn marks_cluster_data(file: &Path) -> bool {
    file.ends_with(DISK_LABEL_FILE) || file.ends_with(CONFIG_FILE) && file.parent().is_some_and(ClusterFolder::exists)
}

/// The folders that hold keys or other users' data, for the node whose own folder is `node`. A folder that does not
/// exist yet is hidden once it does.
pub(crate) fn hidden_from_tasks(node: &Path, disks: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut folders = vec![node.to_owned(), SYSTEM_FOLDER.into()];
    folders.extend(data_folder());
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
