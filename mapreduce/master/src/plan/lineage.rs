//! Finds the earlier run whose number of reducers and range boundaries an incremental job takes over, so that kept map
//! outputs fit it.

use std::collections::HashSet;

use chunkmill_mapreduce_state::{Inputs, Lineage, LineagePlan, Lineages};
use xxhash_rust::xxh3::xxh3_64;

const PATH_HASHES: usize = 32;
/// A number of reducers that has become this many times too small or too large is given up, at the cost of one full
/// run.
const MAX_DRIFT: u32 = 8;

/// The latest run of the same code over some of the same files, and the lineage that this job will record in its place.
pub fn trace<'a>(lineages: &'a Lineages, key: u128, inputs: &Inputs) -> (Option<&'a Lineage>, LineagePlan) {
    let paths: HashSet<u64> = inputs.files.iter().map(|file| xxh3_64(file.path.as_bytes())).collect();
    let mut of_same_code = lineages.0.iter().filter(|old| old.key == key);
    let related = of_same_code.find_map(|old| Some((old, *old.path_hashes.iter().find(|path| paths.contains(path))?)));
    let ((earlier, replaces), mut path_hashes) = (related.unzip(), Vec::from_iter(paths));
    path_hashes.sort_unstable();
    path_hashes.truncate(PATH_HASHES);
    (earlier, LineagePlan { key, path_hashes, replaces })
}

/// Whether an earlier run's number of reducers still suits. `chosen` is the number that the user or the job fixed, and
/// `fresh` the one that the input's size would give.
pub fn fits(earlier: &Lineage, chosen: Option<u32>, fresh: u32) -> bool {
    match chosen {
        Some(reducers) => earlier.reducers == reducers,
        None => earlier.reducers < fresh * MAX_DRIFT && fresh < earlier.reducers * MAX_DRIFT,
    }
}
