//! The one piece of work that a task process is given.

use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Setup;

/// The worker's first message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Assignment {
    /// Check the options and say how the job wants to be run. No input is read, and no shipped file is present.
    Describe(Setup),
    /// Comes with the descriptor of the [`Vitals`](super::Vitals).
    Run(Box<Task>),
}

/// One run of a plan, map or reduce task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub setup: Setup,
    pub job_id: String,
    /// The folder that the job will publish, as an absolute path.
    pub output_path: String,
    /// Whether paths name local files, not files of the DFS. If so, a piece's path may be opened directly.
    pub local: bool,
    /// Among the tasks of its kind, from 0.
    pub number: u32,
    /// From 0.
    pub attempt: u32,
    /// Zero in a plan task.
    pub maps: u32,
    /// With none, each map writes `part-NNNNN` itself.
    pub reducers: u32,
    /// The most that the engine's buffers may take.
    pub memory_bytes: u64,
    /// Whether to write spills and map output with LZ4. Blocks say how they were written, so readers need not know.
    pub compress_shuffle: bool,
    /// An empty folder for spills, on the same file system as a map's output.
    pub scratch: PathBuf,
    pub selection: Selection,
    pub work: Work,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Work {
    /// Find where records start in one whole file, for a job that is split [`ByScan`](super::Splitting::ByScan):
    /// every `lines_per_task` lines if that is set, else at the first record after each multiple of `split_bytes`.
    Scan {
        piece: Piece,
        split_bytes: u64,
    },
    /// Map some records of these pieces and choose `reducers - 1` boundaries. The pieces are spread evenly over the
    /// input. One that is compressed, or of a job that is not split [`Anywhere`](super::Splitting::Anywhere), is a whole file.
    Sample {
        pieces: Vec<Piece>,
    },
    Map(MapWork),
    Reduce(ReduceWork),
    /// Describe the first record that the selection lets through, of a map's pieces or a sample's. No code of the
    /// job's sees it. A program that was built before this variant exits, and its failures are told without it.
    Excerpt {
        pieces: Vec<Piece>,
        is_sample: bool,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MapWork {
    pub pieces: Vec<Piece>,
    /// From the sample, if the job asked for one.
    pub boundaries: Vec<Vec<u8>>,
    /// The file to create for the partitioned output, if there are reducers: the segments, back to back from offset 0.
    /// The worker appends the index.
    pub output: PathBuf,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ReduceWork {
    /// The length of this partition's segment in each map's output, in the maps' order. Empty ones are not asked for.
    pub segment_bytes: Vec<u64>,
    /// In the same order, where a segment starts in the one file of those that the worker has copied. The descriptor
    /// that comes with one of them serves for all. Any other segment is asked for by itself.
    pub copy_starts: Vec<Option<u64>>,
}

/// The records of one file that start in `start..end`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    pub path: String,
    pub file_bytes: u64,
    pub start: u64,
    pub end: u64,
}

/// Which records reach the user's code. They are numbered from 0 through the task: a map's input records over all
/// its pieces (those left out aside), a reduce's groups.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    /// Hand over records one at a time, never in blocks, and keep the exact [`Position`](super::Position) of each.
    /// Always set when `trial` or `skip` is.
    pub careful: bool,
    /// A run that looks for a bad record: only these records are handed over, reading stops after them,
    /// and what the code emits is thrown away. No output is created and no combiner runs.
    pub trial: Option<Range<u64>>,
    /// Bad records, ascending. They are saved in the output file `_skipped/map-NNNNN` or `_skipped/reduce-NNNNN`.
    pub skip: Vec<u64>,
    /// Pieces that are not read at all, ascending.
    pub skip_pieces: Vec<u32>,
}
