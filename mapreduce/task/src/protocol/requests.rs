//! What a running task asks of its worker, and the replies.

use serde::{Deserialize, Serialize};

use super::fault::Fault;
use super::outcome::{Counters, Outcome};

/// Bytes covered by each checksum of a [`WorkerReply::Range`].
pub const CHECKSUM_BLOCK_BYTES: u64 = 64 * 1024;

/// The most output files that a task may have open at once.
pub const MAX_OPEN_OUTPUTS: usize = 4;

/// Names the folder whose files the worker adds to the job's output if the task succeeds.
pub const OUTPUT_VARIABLE: &str = "CHUNKMILL_OUTPUT";

/// From the task to its worker.
#[derive(Debug, Serialize, Deserialize)]
pub enum TaskRequest {
    /// Asks for bytes of the file behind one of the task's file splits. They may lie outside the file split, but not
    /// outside the file, and `length` is not zero. The reply, a `Range` or a `Stream`, covers a prefix of them.
    /// `suspect` says that a `Range` at this offset failed its checksum or was cut, so a `Stream` is needed.
    Read { file_split: u32, offset: u64, length: u64, suspect: bool },
    /// Asks for this reduce task's segment of one map's output. The reply is a `Range` without checksums.
    Segment { map: u32 },
    /// Starts an output file, named relative to the job's output folder. The reply is `Sink`.
    Create { name: String },
    /// Says that the sink's descriptor has been closed after `length` bytes. The reply is `Stored`.
    Close { sink: u32, length: u64 },
    /// Totals so far, sent about once a second while they change. There is no reply.
    Progress { counters: Counters, status: Option<String> },
    /// The last message. There is no reply.
    Finish(Result<Outcome, Fault>),
    /// Asks for the whole files behind these file splits, end to end. The reply is a `Stream` of them all.
    /// A task whose paths are local does not ask this.
    ReadFiles { file_splits: std::ops::Range<u32> },
    /// Asks for the job's [`CsvOptions`](crate::formats::CsvOptions). The reply is `Json`.
    CsvOptions,
    /// Says that the map's code has asked for the task's number, so that its output may depend on it. The reply is
    /// `Noted`.
    NumberUsed,
    /// Asks for the map's [`EachFileWork`]. The reply is `Json`.
    EachFileWork,
    /// Asks for the job's [`TableOptions`](crate::formats::TableOptions). The reply is `Json`.
    TableOptions,
    /// In place of `Finish`, for a run that succeeded in a process that can take another
    /// [`Assignment`](super::Assignment). The worker sends one of the same job, or hangs up.
    FinishAndWait(Outcome),
}

/// What a map under `--each-file` needs to know besides its file splits.
#[derive(Debug, Serialize, Deserialize)]
pub struct EachFileWork {
    /// One for each file split.
    pub files: Vec<FileNames>,
    /// On how many of them the command may fail.
    pub may_skip: u64,
}

/// The name of a file relative to its input, and that of its result relative to the output.
#[derive(Debug, Serialize, Deserialize)]
pub struct FileNames {
    pub input: String,
    pub result: String,
}

/// From the worker to its task.
#[derive(Debug, Serialize, Deserialize)]
pub enum WorkerReply {
    /// Comes with the descriptor of a regular file, whose position must not be relied on. The task reads `span` bytes
    /// from `start` and checks them against `checksums`, one CRC-32 per [`CHECKSUM_BLOCK_BYTES`] (the last block may be
    /// short), unless there are none. What it asked for begins `lead` bytes into them and is `length` long.
    Range { start: u64, span: u64, lead: u64, length: u64, checksums: Vec<u32> },
    /// Comes with a descriptor that yields `length` verified bytes. The task may close it early.
    /// If it ends early, the worker knows why, and the task finishes with [`Fault::Worker`].
    Stream { length: u64 },
    /// Comes with a descriptor to write the file to, in order. It may be a pipe.
    Sink { sink: u32 },
    /// The file is safely stored.
    Stored,
    /// The worker could not do it, and knows why. The task finishes with [`Fault::Worker`].
    Refused,
    /// The answer to a request whose type may gain fields.
    Json(String),
    /// The worker has taken note of what the task said.
    Noted,
}
