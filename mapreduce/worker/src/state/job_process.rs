//! A task process with all that lasts as long as it does.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Instant;

use super::OpenJob;
use crate::gpus::GpuLocks;
use crate::limits::WatchedTask;
use crate::process::TaskProcess;
use crate::process_folder::ProcessFolder;

/// Dropping it kills the process, which blocks, and then removes its folder.
pub struct JobProcess {
    pub process: TaskProcess,
    /// It comes after the process, and so is dropped only once that has ended.
    pub gpus: GpuLocks,
    pub watch: Arc<WatchedTask>,
    pub folder: ProcessFolder,
    /// Its variables, but for those that name its folder. It serves only runs that would start with the same.
    pub env: Vec<(OsString, OsString)>,
    pub has_greeted: bool,
    /// It is kept from run to run, so that short runs are checked too.
    pub last_memory_check: Instant,
    /// The job's files must outlast the process.
    pub _job: Arc<OpenJob>,
}
