//! Hashes that decide whether earlier work can be reused: a pipeline stage's output, or a kept map output.

use chunkmill_mapreduce_state::{FileRange, Inputs, JobFile, JobRecord, OutputState};
use chunkmill_task::protocol::{CsvOptions, CsvTable, TableOptions};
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
        .map(|(s, file)| (&s.name, s.packing, s.version(file.stamp)))
        .collect();
    let own_program = spec.shipped_files.iter().any(|shipped_file| shipped_file.packing == Packing::Program);
    let release = (!own_program).then_some(RELEASE);
    let key = hash(&(release, shipped, &options.setup, &options.env, options.skip_bad_records, options.skip_bad_files));
    let key = options.unshipped.as_ref().map_or(key, |unshipped| hash(&(key, unshipped)));
    let key = options.each_file.as_ref().map_or(key, |each| hash(&(key, &each.extension, &each.suffix)));
    // An inferred schema follows from the rest, and is set only while the job runs.
    let tables = TableOptions { inferred_schema: None, ..options.table.clone() };
    let key = if tables == TableOptions::NONE { key } else { hash(&(key, tables)) };
    // Which file the header was found in does not count.
    let table = options.csv.table.clone().map(|table| CsvTable { file: String::new(), ..table });
    if options.csv == CsvOptions::NONE { key } else { hash(&(key, CsvOptions { table, ..options.csv })) }
}

/// The job as its maps see it, without what only its reducer uses. It serves only for hashing, and lists only the
/// shipped files among its inputs.
pub fn map_side(spec: &JobSpec, inputs: &Inputs) -> (JobSpec, Inputs) {
    let all = spec.shipped_files.iter().cloned().zip(inputs.shipped.iter().cloned());
    let (shipped_files, shipped) = all.filter(|(file, _)| !spec.options.is_reducer_file(&file.name)).unzip();
    let mut options = spec.options.clone();
    if let Some(side) = options.map_side.take() {
        (options.setup.config, options.unshipped) = (side.commands.to_le_bytes().into(), side.unshipped);
    }
    (JobSpec { description: spec.description.clone(), shipped_files, options }, Inputs { shipped, ..Inputs::default() })
}

/// Everything that affects what a map gives, except its input.
pub fn map_key(spec: &JobSpec, record: &JobRecord) -> u128 {
    let (plan, (mut spec, inputs)) = (&record.plan, map_side(spec, &record.inputs));
    let (is_map_only, options) = (plan.reducers == 0, &mut spec.options);
    // Without reducers, nothing that skipped input is reused, so these limits make no difference.
    if is_map_only {
        (options.skip_bad_records, options.skip_bad_files) = (0, 0);
    }
    let memory_bytes = options.each_file.is_none().then_some(plan.memory_bytes);
    let replicas = options.replicas.filter(|_| is_map_only);
    hash(&(code_key(&spec, &inputs), &plan.owner, plan.reducers, &record.boundaries, memory_bytes, replicas))
}

/// Range boundaries are keys from the input, so one owner's are not given to another's job.
pub fn lineage_key(owner: &str, spec: &JobSpec, inputs: &Inputs) -> u128 {
    let (spec, inputs) = map_side(spec, inputs);
    hash(&(code_key(&spec, &inputs), owner))
}

pub fn stage_key(spec: &JobSpec, inputs: &Inputs) -> u128 {
    let options = &spec.options;
    let files = Vec::from_iter(inputs.files.iter().map(version));
    let key = hash(&(code_key(spec, inputs), files, options.reducers, options.split_bytes, options.replicas));
    let names = || Vec::from_iter(inputs.files.iter().map(|file| file.name_start));
    if options.each_file.is_some() { hash(&(key, names())) } else { key }
}

/// Identifies one input of `--each-file`.
pub fn file_key(file: &JobFile) -> u128 {
    hash(&(version(file), file.name_start))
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
