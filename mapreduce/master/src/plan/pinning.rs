//! Cuts a job's files into log entries, each small enough that other requests hardly wait for it.

use chunkmill_mapreduce_state::{Inputs, JobFile, PinBatch};

/// A batch ends with the file or the root that brings it to this weight. Unit tests take many small steps.
const BATCH_WEIGHT: usize = if cfg!(test) { 2 * EXTENT_WEIGHT } else { 1024 * EXTENT_WEIGHT };
/// A path weighs its length in bytes. A file weighs this much more for each extent, and counts as having at least one.
const EXTENT_WEIGHT: usize = 256;

/// Cuts a job's files into batches. There is always at least one batch.
pub fn pin_batches(inputs: &Inputs) -> Vec<PinBatch> {
    let (mut batches, mut weight) = (vec![PinBatch::default()], 0);
    let mut add = |path: &str, extents: usize, put: &dyn Fn(&mut PinBatch)| {
        if weight >= BATCH_WEIGHT {
            batches.push(PinBatch::default());
            weight = 0;
        }
        weight += extents * EXTENT_WEIGHT + path.len();
        put(batches.last_mut().expect("there is one"));
    };
    for file @ JobFile { path, extents, .. } in inputs.files.iter() {
        add(path, extents.len().max(1), &|batch| batch.files.push(file.clone()));
    }
    for file @ JobFile { path, extents, .. } in inputs.shipped.iter() {
        add(path, extents.len().max(1), &|batch| batch.shipped.push(file.clone()));
    }
    inputs.roots.iter().for_each(|root| add(root, 0, &|batch| batch.roots.push(root.clone())));
    batches
}
