//! The cache keys by which version 1 decided that earlier work could be reused.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;

use chunkmill_dfs_state::{Hidden, Namespace};
use chunkmill_state::{PagedList, codec};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::RELEASE;
use super::patterns::is_hidden;
use super::spec::{Packing, Spec};
use crate::hold::place;
use crate::{Inputs, JobFile, Lineage, LineagePlan, Lineages, OutputCommitter};

#[derive(Serialize, Deserialize)]
pub struct Mark {
    pub version: u32,
    pub pipeline: String,
    pub stage: String,
    pub key: u128,
    pub output: u128,
    pub merged: bool,
}

impl Mark {
    pub fn on(namespace: &Namespace, folder: &str) -> Option<Self> {
        serde_json::from_slice(&namespace.inspect_output(folder).mark?).ok()
    }
}

pub fn hash(value: &impl Serialize) -> u128 {
    let mut bytes = [0; 16];
    blake3::Hasher::new().update(&codec::encode(value)).finalize_xof().fill(&mut bytes);
    u128::from_le_bytes(bytes)
}

fn code_key(Spec { shipments, options, .. }: &Spec, inputs: &Inputs) -> u128 {
    let shipped = shipments.iter().zip(inputs.shipped.iter()).map(|(it, file)| (&it.name, &it.packing, file.stamp));
    let release = shipments.iter().all(|it| it.packing != Packing::Program).then_some(RELEASE);
    hash(&(
        release,
        Vec::from_iter(shipped),
        &options.setup,
        &options.env,
        options.skip_bad_records,
        options.skip_bad_files,
    ))
}

fn versions<'a>(files: impl Iterator<Item = &'a JobFile>) -> Vec<(&'a str, u64, u128)> {
    files.map(|file| (&file.path[..], file.bytes, file.stamp)).collect()
}

pub fn stage_key(spec: &Spec, inputs: &Inputs) -> u128 {
    let options = &spec.options;
    hash(&(
        code_key(spec, inputs),
        versions(inputs.files.iter()),
        options.reducers,
        options.split_bytes,
        options.replicas,
    ))
}

pub fn output_key(namespace: &Namespace, folder: &str) -> Option<u128> {
    let files = files_under(namespace, folder).filter(|_| namespace.inspect_output(folder).is_finished)?;
    Some(hash(&versions(files.iter())))
}

/// The files under a path, without their extents, which version 1 did not record.
pub fn files_under(namespace: &Namespace, path: &str) -> Option<Vec<JobFile>> {
    let top = place(None, path).ok()?;
    let mut files = namespace.walk_files(&top, Hidden::Include, None, usize::MAX).ok()?.items;
    files.retain(|file| !file.path.names().skip(top.path.names().count()).any(is_hidden));
    Some(files.into_iter().map(|file| JobFile { replicas: 0, extents: Vec::new(), ..file.into() }).collect())
}

/// The lineage that an incremental job continues, if any, and the one to record when it ends.
pub fn lineage<'a>(all: &'a Lineages, owner: &str, spec: &Spec, inputs: &Inputs) -> (Option<&'a Lineage>, LineagePlan) {
    let key = hash(&(code_key(spec, inputs), owner));
    let mut path_hashes = path_hashes(&inputs.files);
    let paths = BTreeSet::from_iter(path_hashes.iter().copied());
    let shared = |old: &Lineage| old.path_hashes.iter().copied().find(|path| old.key == key && paths.contains(path));
    let (earlier, replaces) = all.0.iter().find_map(|old| Some((old, shared(old)?))).unzip();
    path_hashes.truncate(32);
    (earlier, LineagePlan { key, path_hashes, replaces })
}

fn path_hashes(files: &PagedList<JobFile>) -> Vec<u64> {
    let mut hashes = Vec::from_iter(files.iter().map(|file| xxh3_64(file.path.as_bytes())));
    hashes.sort_unstable();
    hashes
}
