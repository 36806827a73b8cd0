//! The map outputs that incremental jobs keep for later runs: a folder for each cache key, on each disk.

use std::fs;

use chunkmill_mapreduce_state::ids::MapOutputId;

use crate::disks::Disks;

pub fn folder_name(cache_key: u128) -> String {
    format!("{cache_key:032x}")
}

pub fn file_name(name: MapOutputId) -> String {
    format!("{:032x}-{:016x}", name.split_key, name.digest)
}

/// Removes the least recently used outputs until the rest fit the budget. The cache keys that are `in_use` are spared.
pub fn trim_kept(disks: &Disks, budget_bytes: u64, in_use: &[u128]) {
    let in_use = Vec::from_iter(in_use.iter().map(|&cache_key| folder_name(cache_key)));
    let folders = disks.working().into_iter().map(|disk| disks.kept_on(&disk));
    let entries = folders.flat_map(|kept| walkdir::WalkDir::new(kept).min_depth(2).max_depth(2)).flatten();
    let stat = |entry: walkdir::DirEntry| {
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len(), entry.into_path()))
    };
    let mut files: Vec<_> = entries.filter_map(stat).collect();
    files.sort_unstable();
    let mut total: u64 = files.iter().map(|(_, bytes, _)| bytes).sum();
    for (_, bytes, path) in files {
        let Some(folder) = path.parent().filter(|folder| in_use.iter().all(|used| !folder.ends_with(used))) else {
            continue;
        };
        if total > budget_bytes && fs::remove_file(&path).is_ok() {
            total -= bytes;
            let _not_empty = fs::remove_dir(folder);
        }
    }
}
