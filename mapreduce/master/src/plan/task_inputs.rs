//! Builds what a worker is sent for one phase of a job: the job's description, and each task's input.

use std::collections::BTreeMap;
use std::sync::Arc;

use chunkmill_dfs::{Extent, Settings};
use chunkmill_dfs_state::Mac;
use chunkmill_mapreduce_protocol::cache_keys;
use chunkmill_mapreduce_protocol::link::{InputPiece, JobDescription, MapOutputCache, PinnedFile, TaskInput};
use chunkmill_mapreduce_protocol::spec::JobSpec;
use chunkmill_mapreduce_state::hold::Pin;
use chunkmill_mapreduce_state::ids::{TaskId, TaskKind};
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use chunkmill_mapreduce_state::{FileRange, Inputs, JobFile, JobRecord, Split, is_outside};
use chunkmill_state::PagedList;
use chunkmill_task::protocol::FileSplit;

/// A task's input lists no more extents than these, for one file and in all. The worker asks the master for the rest.
const MAX_EXTENTS_PER_PIECE: usize = 256;
const MAX_EXTENTS_PER_TASK_INPUT: usize = 1 << 17;
/// How much of a file's start a task usually reads, to learn its compression and its header.
const HEAD_BYTES: u64 = 64 << 10;
/// A file with more extents than this gets an index of where each starts.
const MAX_UNINDEXED_EXTENTS: usize = 16;

/// The tasks of one phase of a job: its plan tasks, or its maps and reduces.
pub struct TaskInputs {
    pub description: Arc<JobDescription>,
    /// `Plan` or `Map`.
    pub kind: TaskKind,
    pub tasks: PagedList<Split>,
    inputs: Inputs,
    /// Where each extent starts, for the files that have such an index.
    extent_starts: BTreeMap<u32, Vec<u64>>,
    /// The number of the plan task that is a sample.
    sample: Option<usize>,
    run: u32,
    split_bytes: u64,
}

impl TaskInputs {
    /// The shuffle ticket is blank except on a cluster.
    pub fn new(
        record: &JobRecord,
        spec: JobSpec,
        kind: TaskKind,
        settings: &Settings,
        (serial, shuffle_ticket, owner_is_admin): (u64, Mac, bool),
    ) -> Self {
        let JobRecord { plan, inputs, run, hold, .. } = record;
        let tasks = if kind == TaskKind::Plan { &run.plan_tasks } else { &run.map_tasks }.splits.clone();
        let boundaries = record.boundaries.clone().unwrap_or_default();
        let output_cache = (kind == TaskKind::Map && spec.keeps_map_outputs(plan.reducers)).then(|| MapOutputCache {
            cache_key: cache_keys::map_key(&spec, record),
            budget_bytes: settings.incremental_space,
        });
        let shipped = (0..).map(Pin::Shipped).zip(inputs.shipped.iter()).map(|(pin, file)| InputPiece {
            piece: FileSplit { path: file.path.clone(), file_bytes: file.bytes, start: 0, end: file.bytes },
            pinned: hold.map(|_| pinned(pin, file, 0, &file.extents)),
            name_start: 0,
            version: String::new(),
        });
        let description = JobDescription {
            job: record.id,
            serial,
            spec: JsonEncoded::new(spec),
            owner_is_admin,
            shipped: shipped.collect(),
            hold: *hold,
            maps: if kind == TaskKind::Plan { 0 } else { tasks.len() as u32 },
            reducers: plan.reducers,
            boundaries,
            memory_bytes: plan.memory_bytes,
            compress_shuffle: settings.compress_shuffle,
            output_cache,
            shuffle_ticket,
            owner: plan.owner.clone(),
            package_space_bytes: settings.package_space,
        };
        let long = (0..).zip(inputs.files.iter()).filter(|(_, file)| file.extents.len() > MAX_UNINDEXED_EXTENTS);
        Self {
            description: description.into(),
            kind,
            sample: tasks.len().checked_sub(1).filter(|_| run.samples),
            tasks,
            inputs: inputs.clone(),
            extent_starts: long.map(|(index, file)| (index, starts(0, &file.extents).collect())).collect(),
            run: run.number,
            split_bytes: plan.split_bytes,
        }
    }

    /// The key that identifies a map's input. Outputs left on a node from before the job started over have other keys.
    pub fn split_key(&self, number: usize) -> u128 {
        if self.description.output_cache.is_none() {
            return u128::from(self.run) << 64 | number as u128;
        }
        let position = self.description.spec.description.positional.then_some((number, self.tasks.len()));
        cache_keys::split_key(&self.inputs, &self.tasks[number], position)
    }

    pub fn task_input(&self, task: TaskId) -> TaskInput {
        let inputs = || {
            let slices = &self.tasks[task.index()];
            slices.iter().map(|&slice| self.piece(slice, MAX_EXTENTS_PER_TASK_INPUT / slices.len())).collect()
        };
        match task.kind {
            TaskKind::Reduce => TaskInput::Reduce,
            TaskKind::Map => TaskInput::Map { inputs: inputs(), split_key: self.split_key(task.index()) },
            TaskKind::Plan if Some(task.index()) == self.sample => TaskInput::Sample { inputs: inputs() },
            TaskKind::Plan => {
                let input = self.piece(self.tasks[task.index()][0], MAX_EXTENTS_PER_TASK_INPUT);
                TaskInput::Scan { input, split_bytes: self.split_bytes }
            }
        }
    }

    /// The extents that hold a file range, each with how many of the range's bytes it holds.
    pub fn extents_of(&self, slice: FileRange) -> impl Iterator<Item = (Extent, u64)> {
        let (_, offset, extents) = self.covering(slice);
        let share = move |(offset, &extent): (u64, &Extent)| {
            (extent, (offset + u64::from(extent.length)).min(slice.end).saturating_sub(offset.max(slice.start)))
        };
        starts(offset, extents).zip(extents).map(share)
    }

    fn piece(&self, slice: FileRange, most_extents: usize) -> InputPiece {
        // A reader looks at the byte before its piece, and its last record runs on past the end.
        let (file, offset, near) = self.covering(FileRange {
            start: slice.start.saturating_sub(1),
            end: slice.end.saturating_add(1),
            ..slice
        });
        InputPiece {
            piece: FileSplit { path: file.path.clone(), file_bytes: file.bytes, start: slice.start, end: slice.end },
            pinned: self
                .description
                .hold
                .filter(|_| !is_outside(&file.path))
                .map(|_| pinned(Pin::Input(slice.file), file, offset, &near[..near.len().min(most_extents)])),
            name_start: file.name_start,
            version: file.version.clone(),
        }
    }

    /// Returns a range's file, the offset of the first extent that overlaps the range, and all the extents that do.
    fn covering(&self, slice: FileRange) -> (&JobFile, u64, &[Extent]) {
        let file = &self.inputs.files[slice.file as usize];
        let (skipped, offset) = self.extent_starts.get(&slice.file).map_or((0, 0), |starts| {
            let first = starts.partition_point(|&start| start <= slice.start) - 1;
            (first, starts[first])
        });
        let extents = &file.extents[skipped..];
        let is_before = |(start, extent): &(u64, &Extent)| start + u64::from(extent.length) <= slice.start;
        let (before, rest) = extents.split_at(starts(offset, extents).zip(extents).take_while(is_before).count());
        let offset = offset + Extent::length_of(before);
        (file, offset, &rest[..starts(offset, rest).take_while(|&start| start < slice.end).count()])
    }
}

fn pinned(pin: Pin, file: &JobFile, offset: u64, extents: &[Extent]) -> PinnedFile {
    let head =
        file.extents.iter().zip(starts(0, &file.extents)).take_while(|&(_, start)| offset > 0 && start < HEAD_BYTES);
    let head = head.take(MAX_EXTENTS_PER_PIECE).map(|(&extent, _)| extent).collect();
    PinnedFile { pin, offset, extents: extents.iter().take(MAX_EXTENTS_PER_PIECE).copied().collect(), head }
}

fn starts(first: u64, extents: &[Extent]) -> impl Iterator<Item = u64> {
    extents.iter().scan(first, |next, extent| Some(std::mem::replace(next, *next + u64::from(extent.length))))
}
