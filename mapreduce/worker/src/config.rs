//! What a worker is started with.

use std::path::PathBuf;
use std::sync::Arc;

use chunkmill_mapreduce_protocol::labels::Labels;
use chunkmill_mapreduce_state::ids::TaskId;

use crate::confinement::Confiner;
use crate::disks::DataDisks;
use crate::gpus::Gpu;
use crate::limits::TaskLimiter;
use crate::process::Console;

/// A worker's name, capacity and folders, and how it runs tasks.
pub struct WorkerConfig {
    pub name: String,
    pub slots: u32,
    pub memory_bytes: u64,
    pub gpus: Vec<Gpu>,
    pub labels: Labels,
    /// The absolute path of the folder that holds `work/`, `outputs/` and `packages/`.
    pub folder: PathBuf,
    /// The folder for the map outputs of incremental jobs. It is on the same file system as `folder`.
    pub kept: PathBuf,
    /// Absent where the worker has only its own folder.
    pub data_disks: Option<Arc<dyn DataDisks>>,
    /// The program that holds the built-in jobs.
    pub built_ins: PathBuf,
    /// Absent where the tasks are the user's own, as under `--local`.
    pub confiner: Option<Arc<Confiner>>,
    pub limiter: Arc<TaskLimiter>,
    /// A task whose output is also shown, or that runs under a debugger, as in a replay.
    pub watched: Option<(TaskId, Console)>,
}
