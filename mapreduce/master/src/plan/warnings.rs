//! What a user may want to change about a job that runs all the same.

use bytesize::ByteSize;
use chunkmill_mapreduce_protocol::spec::JobSpec;
use chunkmill_mapreduce_state::Inputs;
use chunkmill_task::protocol::Splitting;

use super::splits::{is_compressed, splitting, unpacked_bytes};

/// A file that one map must read whole earns a warning from this many splits' worth.
const HUGE_IN_SPLITS: u64 = 8;

pub fn find_warnings(spec: &JobSpec, inputs: &Inputs, split_bytes: u64) -> Vec<String> {
    let mut warnings = Vec::new();
    let files = &inputs.files;
    let decoded = || files.iter().filter(|_| spec.options.each_file.is_none());
    let whole = decoded().filter(|file| splitting(file, &spec.description) == Splitting::Never);
    let total: u64 = files.iter().map(unpacked_bytes).sum();
    let huge = whole
        .max_by_key(|file| unpacked_bytes(file))
        .filter(|file| unpacked_bytes(file) >= split_bytes.saturating_mul(HUGE_IN_SPLITS).max(total / 4));
    warnings.extend(huge.map(|file| {
        format!(
            "{} ({}) cannot be split, so one map reads all of it; several smaller files would be read together",
            file.path,
            ByteSize(file.bytes)
        )
    }));
    let mut empty = decoded().filter(|file| file.bytes == 0 && is_compressed(file));
    warnings.extend(empty.next().map(|file| {
        let others = if empty.next().is_some() { ", and so do others like it" } else { "" };
        format!(
            "{} has no bytes{others}; it is read as empty, but a compressed file is that short only when cut",
            file.path
        )
    }));
    if files.is_empty() {
        warnings.push("the input holds no files (names that start with _ or . are passed over)".to_owned());
    }
    warnings.extend(spec.options.unseen_changes().map(|reason| {
        format!(
            "no earlier work is reused, since a change could go unseen: {reason}; ship what the job reads with --file"
        )
    }));
    warnings
}
