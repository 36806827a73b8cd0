//! What the code of an attempt works with: the parts of its worker that all attempts share, and its own job and input.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use chunkmill_common::rpc::Endpoint;
use chunkmill_dfs_state::Mac;
use chunkmill_mapreduce_protocol::link::{InputPiece, JobDescription, TaskInput, WorkerUpdate};
use chunkmill_mapreduce_state::TaskOutput;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId, MapOutputId};
use chunkmill_task::protocol::{Phase, Position};

use crate::attempt_control::AttemptControl;
use crate::config::WorkerConfig;
use crate::disk_reserve::DiskReserve;
use crate::disks::Disks;
use crate::gpus::{GpuLease, GpuPool};
use crate::job_files::PackageStore;
use crate::load::EndedAttempts;
use crate::map_outputs::MapOutputStore;
use crate::scratch::ScratchFolder;
use crate::state::{OpenJob, WorkerState};
use crate::storage::JobStorage;

pub struct WorkerContext {
    pub config: WorkerConfig,
    pub storage: Arc<dyn JobStorage>,
    /// The node's endpoint, with the address by which other workers know it. Absent under `--local`.
    pub network: Option<(Endpoint, SocketAddr)>,
    pub disks: Disks,
    pub reserve: DiskReserve,
    pub packages: Arc<PackageStore>,
    pub gpus: Arc<GpuPool>,
    state: Mutex<WorkerState>,
}

impl WorkerContext {
    pub fn new(config: WorkerConfig, storage: Arc<dyn JobStorage>, network: Option<(Endpoint, SocketAddr)>) -> Self {
        let reserve =
            if network.is_some() { DiskReserve::of_node } else { DiskReserve::of_local_job }(config.folder.clone());
        let packages = Arc::new(PackageStore::new(config.folder.join("packages")));
        let gpus = GpuPool::new(config.gpus.clone());
        let disks =
            Disks { own: config.folder.clone(), own_kept: config.kept.clone(), data: config.data_disks.clone() };
        Self { config, storage, network, disks, reserve, packages, gpus, state: Mutex::default() }
    }

    pub fn state(&self) -> MutexGuard<'_, WorkerState> {
        self.state.lock().expect("not poisoned")
    }

    /// The attempts that have ended, and whether any job is open.
    pub fn activity(&self) -> (EndedAttempts, bool) {
        let state = self.state();
        (state.ended, !state.jobs.is_empty())
    }

    /// Makes a change and queues the update that reports it, under one hold of the state's lock.
    pub fn notify_after(&self, update: WorkerUpdate, change: impl FnOnce()) {
        let state = self.state();
        change();
        state.notify(update);
    }

    /// A job's map outputs, for a worker that shows the job's ticket.
    pub fn map_outputs(&self, job: JobId, ticket: Mac) -> Option<(Arc<OpenJob>, Arc<MapOutputStore>)> {
        let state = self.state();
        let entry = state.jobs.get(&job).filter(|entry| entry.description.shuffle_ticket == ticket)?;
        Some((entry.job.clone(), entry.outputs.clone()))
    }

    /// Tells the leader of a map output that has turned out to be missing or damaged.
    pub fn report_lost_output(&self, job: JobId, name: MapOutputId) {
        let mut state = self.state();
        let Some(entry) = state.jobs.get_mut(&job) else { return };
        entry
            .finished
            .retain(|success| !matches!(success.output, TaskOutput::MapOutput { name: other, .. } if other == name));
        state.notify(WorkerUpdate::OutputLost { job, name });
    }
}

pub struct AttemptContext {
    pub id: AttemptId,
    pub task_input: TaskInput,
    pub worker: Arc<WorkerContext>,
    pub job: Arc<OpenJob>,
    pub description: Arc<JobDescription>,
    pub outputs: Arc<MapOutputStore>,
    pub control: Arc<AttemptControl>,
    /// The attempt's own folder, which is removed when this is dropped.
    pub folder: ScratchFolder,
    /// It is empty until the attempt has its slot.
    pub gpus: GpuLease,
}

impl AttemptContext {
    pub fn inputs(&self) -> &[InputPiece] {
        self.task_input.inputs()
    }

    /// Whether the job fails if this attempt does.
    pub fn is_last(&self) -> bool {
        self.control.number + 1 >= self.description.spec.options.effective_max_attempts()
    }

    /// Whether a bad record at this position may be skipped. A script's reducer never skips, and is searched only so
    /// that the error can name the key.
    pub fn may_skip(&self, position: &Position) -> bool {
        let is_scripts_reduce = matches!(self.task_input, TaskInput::Reduce) && position.phase == Phase::Script;
        self.description.spec.options.skip_bad_records > 0 && !is_scripts_reduce
    }
}
