//! Frees the cached pages that a `--local` job has finished with, if the job is too large for the machine's memory.
//!
//! The kernel would first fill all memory, and then evict the oldest pages, which may be yet to be read. Pages that
//! were freed a moment ago are also the cheapest to write to: a virtual machine may have to get others from its host.
//! Nothing is lost, since a page is freed only once it is on the disk.

use std::fs::File;
use std::num::NonZeroU64;
use std::ops::Range;

use rustix::fs::Advice;

use crate::protocol::{FileSplit, TaskSpec, Work};

/// Whether a job whose `tasks` are all like this one exceeds the memory with its input, its map outputs and an output
/// of their size.
fn exceeds(memory_bytes: u64, tasks: u32, input_bytes: u64, shuffle_bytes: u64) -> bool {
    input_bytes.saturating_add(shuffle_bytes.saturating_mul(2)).saturating_mul(tasks.into()) > memory_bytes
}

fn machine_bytes() -> u64 {
    let machine = rustix::system::sysinfo();
    (machine.totalram as u64).saturating_mul(machine.mem_unit.into())
}

/// Frees as much of a finished map's input as its output has taken, so that a job that shuffles little leaves its
/// input cached for the next.
pub(crate) fn release_input(spec: &TaskSpec, file_splits: &[FileSplit], output_bytes: u64) {
    let input_bytes = file_splits.iter().map(|split| split.end - split.start).sum();
    if !spec.local || !exceeds(machine_bytes(), spec.maps, input_bytes, output_bytes) {
        return;
    }
    for (path, range) in first_bytes(file_splits, output_bytes) {
        // A path in S3 does not open.
        if let Ok(file) = File::open(path) {
            release(&file, range);
        }
    }
}

fn first_bytes(file_splits: &[FileSplit], mut bytes: u64) -> impl Iterator<Item = (&str, Range<u64>)> {
    file_splits.iter().filter_map(move |split| {
        let taken = bytes.min(split.end - split.start);
        bytes -= taken;
        (taken > 0).then_some((split.path.as_str(), split.start..split.start + taken))
    })
}

/// Whether the task is a reduce that should [`release`] each segment when it has read it.
pub(crate) fn releases_segments(spec: &TaskSpec) -> bool {
    let Work::Reduce(work) = &spec.work else { return false };
    let bytes = work.segment_bytes.iter().sum();
    // A search for a bad key reads the segments many times.
    spec.local && !spec.selection.careful && exceeds(machine_bytes(), spec.reducers, bytes, bytes)
}

/// Frees the pages that lie wholly within the range, and starts to write those that are not on the disk yet.
pub(crate) fn release(file: &File, range: Range<u64>) {
    if let Some(length) = NonZeroU64::new(range.end - range.start) {
        let _only_advice = rustix::fs::fadvise(file, range.start, Some(length), Advice::DontNeed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_job_that_cannot_stay_cached_frees_pages() {
        let (memory, split) = (16 << 30, 64 << 20);
        let sort = |maps| exceeds(memory, maps, split, split);
        let count = |maps| exceeds(memory, maps, split, split / 10);
        assert_eq!([sort(80), sort(90), count(200), count(220)], [false, true, false, true]);
    }

    #[test]
    fn no_more_input_is_freed_than_the_output_takes() {
        let split = |path: &str, start, end| FileSplit { path: path.into(), file_bytes: 100, start, end };
        let splits = [split("a", 60, 100), split("b", 0, 0), split("c", 0, 100), split("d", 0, 100)];
        assert_eq!(Vec::from_iter(first_bytes(&splits, 50)), [("a", 60..100), ("c", 0..10)]);
    }
}
