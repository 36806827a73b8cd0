//! How version 1 cut a job into tasks.

use alloc::vec;
use alloc::vec::Vec;

use chunkmill_state::PagedList;
use xxhash_rust::xxh3::xxh3_64;

use super::spec::{Spec, Splitting};
use crate::ids::{TaskId, TaskKind};
use crate::{FileRange, JobFile, JobRecord, Split, TaskList, TaskOutput};

const MAX_MAPS: u64 = 1_000_000;

fn is_packed(file: &JobFile) -> bool {
    let extension = file.path.rsplit_once('.').map_or("", |(_, extension)| extension);
    ["gz", "gzip", "zst", "zstd", "bz2", "bzip2", "deflate"].iter().any(|known| known.eq_ignore_ascii_case(extension))
}

fn unpacked_bytes(file: &JobFile) -> u64 {
    file.bytes.saturating_mul(if is_packed(file) { 4 } else { 1 })
}

fn splitting(file: &JobFile, spec: &Spec) -> Splitting {
    if is_packed(file) { Splitting::Never } else { spec.description.splitting }
}

pub fn default_reducers(files: &PagedList<JobFile>) -> u32 {
    files.iter().map(unpacked_bytes).sum::<u64>().div_ceil(128 << 20).next_power_of_two().min(4096) as u32
}

pub fn are_few_enough(files: &PagedList<JobFile>, spec: &Spec, split_bytes: u64) -> bool {
    let splittable = files.iter().filter(|file| splitting(file, spec) != Splitting::Never);
    splittable.map(|file| file.bytes / split_bytes).sum::<u64>() <= MAX_MAPS
}

/// Lists a job's scans and, once its plan tasks are done, its maps. Returns false if those are too many.
pub fn conclude_plan(record: &mut JobRecord) -> bool {
    if record.maps().is_some() {
        return true;
    }
    let (spec, files, split_bytes) = (Spec::of(record), &record.inputs.files, record.plan.split_bytes);
    if !record.run.plan_tasks.is_complete {
        let by_lines = spec.options.setup.input.lines_per_task.is_some() || !spec.description.gather;
        let is_scanned =
            |file| splitting(file, &spec) == Splitting::ByScan && file.bytes > if by_lines { 0 } else { split_bytes };
        let scans = files
            .iter()
            .enumerate()
            .filter(|(_, file)| is_scanned(file))
            .map(|(index, file)| vec![FileRange::whole(index, file)]);
        (record.run.plan_tasks, record.run.samples) = (TaskList { splits: scans.collect(), is_complete: true }, false);
    }
    let scans = &record.run.plan_tasks.splits;
    let has_sampled =
        record.results.committed_attempt(TaskId { kind: TaskKind::Plan, number: scans.len() as u32 }).is_some();
    if record.boundaries.is_none() || record.results.plans_done() as usize != scans.len() + usize::from(has_sampled) {
        return true;
    }
    let mut scanned = vec![None; files.len()];
    for (number, committed) in record.results.committed_attempts(TaskKind::Plan) {
        if let (Some(scan), TaskOutput::SplitPoints(cuts)) = (scans.get(number as usize), &committed.output) {
            scanned[scan[0].file as usize] = Some(cuts.clone());
        }
    }
    let splits = cut(files, &spec, split_bytes, scanned);
    let is_complete = splits.len() as u64 <= MAX_MAPS;
    record.run.map_tasks = TaskList { splits: splits.into_iter().filter(|_| is_complete).collect(), is_complete };
    is_complete
}

fn cut(files: &PagedList<JobFile>, spec: &Spec, split_bytes: u64, scanned: Vec<Option<Vec<u64>>>) -> Vec<Split> {
    // `open_weight` is the weight of the last split, while it may take more files.
    let (mut splits, mut open_weight) = (Vec::<Split>::new(), None::<u64>);
    for ((index, file), scanned) in files.iter().enumerate().zip(scanned) {
        let (whole, may_gather) = (FileRange::whole(index, file), spec.description.gather && scanned.is_none());
        let pieces = if splitting(file, spec) == Splitting::Anywhere { file.bytes.div_ceil(split_bytes) } else { 1 };
        let cuts = scanned.unwrap_or_else(|| (1..pieces).map(|piece| piece * split_bytes).collect());
        if !may_gather || !cuts.is_empty() {
            let edges = [&[0], &cuts[..], &[file.bytes]].concat();
            splits.extend(edges.windows(2).map(|edges| vec![FileRange { start: edges[0], end: edges[1], ..whole }]));
            open_weight = None;
            continue;
        }
        let most_files = (4 << 20) / (file.path.len() as u64 + 128);
        let weight = unpacked_bytes(file).max(split_bytes.div_ceil(most_files.max(1)));
        let joined = open_weight.map(|open| open + weight).filter(|total| *total <= split_bytes);
        match joined.and(splits.last_mut()) {
            Some(split) => split.push(whole),
            None => splits.push(vec![whole]),
        }
        open_weight = (xxh3_64(file.path.as_bytes()) % split_bytes >= weight).then_some(joined.unwrap_or(weight));
    }
    splits
}
