//! Hashes that decide whether earlier work can be reused: a pipeline stage's output, or a kept map output.

use chunkmill_mapreduce_state::{FileRange, Inputs, JobFile, OutputState};
use chunkmill_task::protocol::{CsvOptions, CsvTable};
use serde::{Deserialize, Serialize};

use crate::RELEASE;
use crate::spec::{JobSpec, Packing, PipelineStage};

/// The bits above these are left for the number of a map.
const SPLIT_KEY_BITS: u32 = 96;

pub fn hash(value: &(impl Serialize + ?Sized)) -> u128 {
    let mut bytes = [0; 16];
    blake3::Hasher::new().update(&chunkmill_common::codec::encode(value)).finalize_xof().fill(&mut bytes);
    u128::from_le_bytes(bytes)
}

/// The code and the options that shape a job's results. Built-in jobs and scripts are this release's code.
pub fn code_key(spec: &JobSpec, inputs: &Inputs) -> u128 {
    let options = &spec.options;
    let shipped: Vec<_> = spec
        .shipped_files
        .iter()
        .zip(inputs.shipped.iter())
        .map(|(s, file)| (&s.name, s.packing, file.stamp))
        .collect();
    let own_program = spec.shipped_files.iter().any(|shipped_file| shipped_file.packing == Packing::Program);
    let release = (!own_program).then_some(RELEASE);
    let key = hash(&(release, shipped, &options.setup, &options.env, options.skip_bad_records, options.skip_bad_files));
    let key = options.unshipped.as_ref().map_or(key, |unshipped| hash(&(key, unshipped)));
    // Which file the header was found in does not count.
    let table = options.csv.table.clone().map(|table| CsvTable { file: String::new(), ..table });
    if options.csv == CsvOptions::NONE { key } else { hash(&(key, CsvOptions { table, ..options.csv })) }
}

/// Range boundaries are keys from the input, so one owner's are not given to another's job.
pub fn lineage_key(owner: &str, spec: &JobSpec, inputs: &Inputs) -> u128 {
    hash(&(code_key(spec, inputs), owner))
}

pub fn stage_key(spec: &JobSpec, inputs: &Inputs) -> u128 {
    let options = &spec.options;
    let files = Vec::from_iter(inputs.files.iter().map(version));
    hash(&(code_key(spec, inputs), files, options.reducers, options.split_bytes, options.replicas))
}

/// What identifies a file's version. The locations of its bytes are left out.
fn version(file: &JobFile) -> (&str, u64, u128) {
    (&file.path, file.bytes, file.stamp)
}

/// The content of a published folder, from its files in order.
pub fn output_key(files: &[JobFile]) -> u128 {
    hash(&Vec::from_iter(files.iter().map(version)))
}

/// `position` is the map's number and the number of maps, for a job whose output depends on them.
pub fn split_key(inputs: &Inputs, split: &[FileRange], position: Option<(usize, usize)>) -> u128 {
    let piece = |slice: &FileRange| (version(&inputs.files[slice.file as usize]), slice.start, slice.end);
    hash(&(Vec::from_iter(split.iter().map(piece)), position)) >> (u128::BITS - SPLIT_KEY_BITS)
}

/// The key for the output of a map that asked for its number, which no other map may reuse.
pub fn bind_to_map(split_key: u128, map: u32) -> u128 {
    split_key | u128::from(map + 1) << SPLIT_KEY_BITS
}

/// The split's own key, and the map to which an output with this key is bound, if any.
pub fn unbind(key: u128) -> (u128, Option<u32>) {
    (key & ((1 << SPLIT_KEY_BITS) - 1), ((key >> SPLIT_KEY_BITS) as u32).checked_sub(1))
}

/// What a pipeline stage leaves on its output folder.
#[derive(Debug, Serialize, Deserialize)]
pub struct StageMark {
    pub version: u32,
    pub pipeline: String,
    pub stage: String,
    pub key: u128,
    pub output: u128,
    /// The stage added to a folder that was there, so not all of it is the stage's to replace.
    pub merged: bool,
}

impl StageMark {
    pub fn encode(stage: &PipelineStage, key: u128, output: u128, merged: bool) -> Vec<u8> {
        let (pipeline, stage) = (stage.pipeline.clone(), stage.name.clone());
        serde_json::to_vec(&Self { version: 1, pipeline, stage, key, output, merged }).expect("plain fields make JSON")
    }

    pub fn on(output: &OutputState) -> Option<Self> {
        serde_json::from_slice(output.mark.as_ref()?).ok()
    }
}
