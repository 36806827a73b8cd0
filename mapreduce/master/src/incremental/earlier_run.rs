//! Finds the earlier run with which an incremental job is compared.

use std::collections::HashSet;

use chunkmill_mapreduce_protocol::cache_keys;
use chunkmill_mapreduce_protocol::spec::{JobSpec, Packing};
use chunkmill_mapreduce_state::{EarlierRun, FileRange, JobFile, JobRecord, JobTable, ManifestFile};
use xxhash_rust::xxh3::xxh3_64;

/// The owner's run that wrote the same output folder or, failing that, the latest that read some of the same files.
/// One with the same `key` comes before any other.
pub fn find<'a>(table: &'a JobTable, record: &JobRecord, key: u128) -> Option<&'a EarlierRun> {
    let paths: HashSet<u64> = record.inputs.files.iter().map(|file| version(file).path).collect();
    let own = table.earlier_runs.all().filter(|run| run.owner == record.plan.owner);
    let has_same_output = |run: &EarlierRun| run.output == record.plan.output;
    let related =
        own.filter(|run| has_same_output(run) || run.manifest.files.iter().any(|it| paths.contains(&it.path)));
    related.max_by_key(|run| (has_key(run, key), has_same_output(run)))
}

pub fn has_key(run: &EarlierRun, key: u128) -> bool {
    run.manifest.header.as_ref().is_some_and(|header| header.key == key)
}

pub fn version(file: &JobFile) -> ManifestFile {
    ManifestFile { path: xxh3_64(file.path.as_bytes()), content: xxh3_64(&file.stamp.to_le_bytes()) }
}

/// The key of the result of map `number`, which reads `split`, in a job with so many `maps`.
pub fn split_key(record: &JobRecord, spec: &JobSpec, split: &[FileRange], number: usize, maps: usize) -> u128 {
    // A built-in job uses a map's position only to choose its reducer.
    let has_program = || spec.shipped_files.iter().any(|file| file.packing == Packing::Program);
    let is_positional = spec.description.positional && (record.plan.reducers > 0 || has_program());
    cache_keys::split_key(&record.inputs, split, is_positional.then_some((number, maps)))
}
