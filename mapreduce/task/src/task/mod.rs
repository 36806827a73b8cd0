//! The running task: what it was assigned, what it has counted, and its connection to the worker.

mod context;
mod counters;
mod output_file;
mod selector;

pub use context::Task;
pub(crate) use context::{WorkerConnection, lock};
pub use counters::Counter;
pub(crate) use counters::EngineCounter;
pub(crate) use output_file::OutputFile;
pub(crate) use selector::{Choice, RecordSelector};
