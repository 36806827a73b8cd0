//! The tasks of one phase of a job, and the duty that a worker is given for each.

use chunkmill_dfs::protocol::Seal;
use chunkmill_dfs::{Extent, Settings};
use chunkmill_job::protocol::Piece;

use super::keys;
use super::record::JobRecord;
use super::splits::{InputFile, Slice, Split};
use crate::hold::input_pin;
use crate::ids::{Kind, TaskId};
use crate::link::{Brief, Duty, InputPiece, Keeping, Pinned};

/// A duty lists no more extents than this, of one file and in all. The worker asks the master for the rest.
const MOST_EXTENTS_PER_PIECE: usize = 256;
const MOST_EXTENTS_PER_DUTY: usize = 1 << 17;

/// A pinned file's extents, each after its offset in the file.
pub type Extents = Vec<(u64, Extent)>;

/// Where a job's files are. Under `--local` only the shipments' paths are known.
#[derive(Default)]
pub struct Sources {
    pub inputs: Vec<Extents>,
    pub shipped: Vec<InputPiece>,
    /// Blank but for a cluster's workers.
    pub shuffle_ticket: Seal,
}

pub struct Layout {
    pub brief: std::sync::Arc<Brief>,
    /// `Plan` or `Map`.
    pub kind: Kind,
    pub tasks: Vec<Split>,
    pub split_keys: Vec<u128>,
    inputs: std::sync::Arc<super::admission::Inputs>,
    extents: Vec<Extents>,
    scans: usize,
    split_bytes: u64,
}

impl Layout {
    pub fn new(record: &JobRecord, kind: Kind, sources: Sources, settings: &Settings, serial: u64) -> Self {
        let scans = record.scans();
        let tasks = if kind == Kind::Plan {
            let sampled = record.boundaries.is_none() || record.ledger.plans_done() as usize > scans.len();
            scans.iter().map(|&slice| vec![slice]).chain(sampled.then(|| record.sample())).collect()
        } else {
            record.splits()
        };
        let boundaries = record.boundaries.clone().unwrap_or_default();
        let keeping = (kind == Kind::Map && record.keeps_map_outputs()).then(|| {
            let code = keys::code_key(&record.spec, &record.inputs);
            let recipe = keys::hash(&(code, &record.owner, record.reducers, &boundaries, record.memory_bytes));
            Keeping { recipe, budget_bytes: settings.incremental_space }
        });
        let split_key = |(number, split): (usize, &Split)| match keeping {
            None => number as u128,
            Some(_) => {
                let position = record.spec.description.positional.then_some((number, tasks.len()));
                keys::split_key(&record.inputs.files, split, position)
            }
        };
        let brief = Brief {
            job: record.id,
            serial,
            spec: record.spec.clone(),
            shipped: sources.shipped,
            hold: record.hold,
            maps: if kind == Kind::Plan { 0 } else { tasks.len() as u32 },
            reducers: record.reducers,
            boundaries,
            memory_bytes: record.memory_bytes,
            compress_shuffle: settings.compress_shuffle,
            keeping,
            shuffle_ticket: sources.shuffle_ticket,
        };
        Self {
            brief: brief.into(),
            kind,
            split_keys: tasks.iter().enumerate().map(split_key).collect(),
            tasks,
            inputs: record.inputs.clone(),
            extents: sources.inputs,
            scans: scans.len(),
            split_bytes: record.split_bytes,
        }
    }

    pub fn duty(&self, task: TaskId) -> Duty {
        let inputs = || {
            let slices = &self.tasks[task.index()];
            slices.iter().map(|&slice| self.piece(slice, MOST_EXTENTS_PER_DUTY / slices.len())).collect()
        };
        match task.kind {
            Kind::Reduce => Duty::Reduce,
            Kind::Map => Duty::Map { inputs: inputs(), split_key: self.split_keys[task.index()] },
            Kind::Plan if task.index() == self.scans => Duty::Sample { inputs: inputs() },
            Kind::Plan => {
                let input = self.piece(self.tasks[task.index()][0], MOST_EXTENTS_PER_DUTY);
                Duty::Scan { input, split_bytes: self.split_bytes }
            }
        }
    }

    /// The extents that hold a slice, each with how many of its bytes.
    pub fn extents_of(&self, slice: Slice) -> impl Iterator<Item = (Extent, u64)> {
        let all = self.extents.get(slice.file as usize).map_or(&[][..], Vec::as_slice);
        let share = move |&(offset, extent): &(u64, Extent)| {
            (extent, (offset + u64::from(extent.length)).min(slice.end).saturating_sub(offset.max(slice.start)))
        };
        all[covering(all, slice.start, slice.end)].iter().map(share)
    }

    fn piece(&self, slice: Slice, most_extents: usize) -> InputPiece {
        let InputFile { path, bytes, .. } = &self.inputs.files[slice.file as usize];
        let pinned = self.extents.get(slice.file as usize).map(|all| {
            // A reader looks at the byte before its piece, and its last record runs on past the end.
            let near = &all[covering(all, slice.start.saturating_sub(1), slice.end.saturating_add(1))];
            pinned(input_pin(slice.file as usize), &near[..near.len().min(most_extents)])
        });
        InputPiece {
            piece: Piece { path: path.clone(), file_bytes: *bytes, start: slice.start, end: slice.end },
            pinned,
        }
    }
}

pub fn pinned(path: String, extents: &[(u64, Extent)]) -> Pinned {
    let offset = extents.first().map_or(0, |&(offset, _)| offset);
    Pinned { path, offset, extents: extents.iter().take(MOST_EXTENTS_PER_PIECE).map(|&(_, extent)| extent).collect() }
}

fn covering(extents: &[(u64, Extent)], start: u64, end: u64) -> std::ops::Range<usize> {
    let first = extents.partition_point(|&(offset, extent)| offset + u64::from(extent.length) <= start);
    first..extents.partition_point(|&(offset, _)| offset < end).max(first)
}
