//! The work that a task process is given.

use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::config::JobConfig;

/// The worker's first message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Assignment {
    /// Check the options and say how the job wants to be run. No input is read, and no shipped file is present.
    Describe(JobConfig),
    /// Comes with the descriptor of the [`SharedProgress`](super::SharedProgress).
    Run(Box<TaskSpec>),
}

/// One run of a plan, map or reduce task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskSpec {
    pub setup: JobConfig,
    pub job_id: String,
    /// The folder that the job will publish, as an absolute path.
    pub output_path: String,
    /// Whether paths name local files, not files of the DFS. If so, a file split's path may be opened directly.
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

/// The kind of a task, and its input.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Work {
    /// Find where records start in one whole file, for a job that is split [`ByScan`](super::Splitting::ByScan):
    /// every `lines_per_task` lines if that is set, else at the first record after each multiple of `split_bytes`.
    Scan {
        file_split: FileSplit,
        split_bytes: u64,
    },
    /// Map some records of these file splits and choose `reducers - 1` boundaries. The file splits are
    /// spread evenly over the input. One that is compressed, or of a job that is not split
    /// [`Anywhere`](super::Splitting::Anywhere), is a whole file.
    Sample {
        file_splits: Vec<FileSplit>,
    },
    Map(MapWork),
    Reduce(ReduceWork),
    /// Describe the first record that the selection lets through, of a map's file splits or a sample's.
    /// The job's code does not see it. A program that was built before this variant exits, and its
    /// failures are reported without the record.
    RecordPreview {
        file_splits: Vec<FileSplit>,
        is_sample: bool,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MapWork {
    pub file_splits: Vec<FileSplit>,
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
    /// The worker copies remote segments into one file. This gives each copied segment's offset there, in the same
    /// order as `segment_bytes`, so one descriptor serves for all of them. Any other segment is requested by itself.
    pub copy_starts: Vec<Option<u64>>,
}

/// The records of one file that start in `start..end`. A map's split is one such range of a large file, or several
/// small files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileSplit {
    pub path: String,
    pub file_bytes: u64,
    pub start: u64,
    pub end: u64,
}

/// Which records reach the user's code. They are numbered from 0 through the task: a map's input records over all
/// its file splits (those left out aside), a reduce's groups.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    /// A careful run tracks its exact record: it hands over records one at a time, never in blocks, and keeps the
    /// [`Position`](super::Position) of each. Always set when `trial` or `skip` is.
    pub careful: bool,
    /// A run that looks for a bad record: only these records are handed over, reading stops after them,
    /// and what the code emits is thrown away. No output is created and no combiner runs.
    pub trial: Option<Range<u64>>,
    /// Bad records, ascending. They are saved in the output file `_skipped/map-NNNNN` or `_skipped/reduce-NNNNN`.
    pub skip: Vec<u64>,
    /// File splits that are not read at all, ascending.
    pub skip_file_splits: Vec<u32>,
}
