//! What a worker and a task process say to each other.
//!
//! Users' programs outlive our releases, so a type here changes only by a new variant at its end, or with [`VERSION`].
//!
//! The worker starts `PROGRAM --chunkmill-task FD` as the leader of a new process group, in a private folder that holds
//! the shipped files. FD is a Unix socket. The task greets, receives one [`Assignment`], makes [`TaskRequest`]s one at
//! a time and ends with [`TaskRequest::Finish`]. If the socket closes first, the task kills its process group.
//! A process that ends a run with [`TaskRequest::FinishAndWait`] may be given another, with the same environment.

mod assignment;
mod channel;
mod config;
mod fault;
mod outcome;
mod requests;
mod shared_progress;

pub use assignment::{Assignment, FileSplit, MapWork, ReduceWork, Selection, TaskSpec, Work};
pub use channel::{Channel, ChannelError, TASK_FLAG, VERSION};
pub use config::{JobConfig, OutputOptions};
pub use fault::Fault;
pub(crate) use fault::into_fault;
pub use outcome::{
    Counters, Description, HeavyKey, Outcome, Product, RecordPreview, Segment, SkippedRecord, TableSupport,
    counter_overflow,
};
pub use requests::{
    CHECKSUM_BLOCK_BYTES, EachFileWork, FileNames, MAX_OPEN_OUTPUTS, OUTPUT_VARIABLE, TaskRequest, WorkerReply,
};
pub use shared_progress::{Phase, Position, SharedProgress};

// The messages carry these types too, so the rule above holds for them.
pub use crate::codec::Codec;
pub use crate::formats::{CsvOptions, CsvTable, Format, InputOptions, Splitting, TableOptions};
