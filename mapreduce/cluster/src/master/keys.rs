//! Hashes that say whether earlier work can stand: a pipeline stage's output, or a kept map output.

use serde::{Deserialize, Serialize};

use super::admission::Inputs;
use super::splits::{InputFile, Slice};
use super::tree::{SUCCESS_FILE, Tree};
use crate::spec::{JobSpec, Packing, PipelineStage};

pub fn hash(value: &(impl Serialize + ?Sized)) -> u128 {
    let mut bytes = [0; 16];
    blake3::Hasher::new().update(&chunkmill_common::codec::encode(value)).finalize_xof().fill(&mut bytes);
    u128::from_le_bytes(bytes)
}

/// The code and the options that shape a job's results. Built-in jobs and scripts are this release's code.
pub fn code_key(spec: &JobSpec, inputs: &Inputs) -> u128 {
    let options = &spec.options;
    let shipped: Vec<_> =
        spec.shipments.iter().zip(&inputs.shipped).map(|(s, file)| (&s.name, s.packing, file.stamp)).collect();
    let own_program = spec.shipments.iter().any(|shipment| shipment.packing == Packing::Program);
    let release = (!own_program).then_some(env!("CARGO_PKG_VERSION"));
    hash(&(release, shipped, &options.setup, &options.env, options.skip_bad_records, options.skip_bad_files))
}

/// Range boundaries are keys from the input, so one owner's are not given to another's job.
pub fn lineage_key(owner: &str, spec: &JobSpec, inputs: &Inputs) -> u128 {
    hash(&(code_key(spec, inputs), owner))
}

pub fn stage_key(spec: &JobSpec, inputs: &Inputs) -> u128 {
    let options = &spec.options;
    hash(&(code_key(spec, inputs), &inputs.files, options.reducers, options.split_bytes, options.replicas))
}

/// The content of a published folder.
pub fn output_key(tree: &impl Tree, folder: &str) -> Option<u128> {
    tree.kind(&format!("{folder}/{SUCCESS_FILE}"))?;
    tree.files(folder, true).ok().map(|files| hash(&files))
}

/// `position` is the map's number and the number of maps, for a job whose output depends on them.
pub fn split_key(files: &[InputFile], split: &[Slice], position: Option<(usize, usize)>) -> u128 {
    let pieces: Vec<_> = split.iter().map(|slice| (&files[slice.file as usize], slice.start, slice.end)).collect();
    hash(&(pieces, position))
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

    pub fn read(tree: &impl Tree, folder: &str) -> Option<Self> {
        serde_json::from_slice(&tree.mark(folder)?).ok()
    }
}
