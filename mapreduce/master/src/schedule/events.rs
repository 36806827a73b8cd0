//! What goes into the scheduler and what comes out.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chunkmill_dfs_state::DrainState;
use chunkmill_mapreduce_protocol::failure::Failure;
use chunkmill_mapreduce_protocol::labels::Labels;
use chunkmill_mapreduce_protocol::link::{WorkerRegistration, WorkerUpdate};
use chunkmill_mapreduce_protocol::output_locations::MapOutputLocations;
use chunkmill_mapreduce_protocol::resources::Resources;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId, TaskId, TaskKind};
use chunkmill_mapreduce_state::{AttemptSuccess, Attempts, LocalityLevel};

use super::users::Usage;

/// The scheduler's number for a worker. The numbers are small and dense, so that they can index tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkerId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RackId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkerHost {
    pub worker: WorkerId,
    pub rack: RackId,
}

/// Numbers the links of all workers. A restarted worker has a new one, so late messages from before the restart are
/// ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkId(pub u64);

#[derive(Debug)]
pub enum SchedulerEvent {
    /// Starts a phase of a job, in place of any earlier one, once it has all its maps.
    Begin(Box<PhaseSpec>),
    /// The next of the maps that were still to come.
    Maps {
        job: JobId,
        maps: Vec<MapSpec>,
    },
    /// The job has ended.
    Stop(JobId),
    Joined {
        host: WorkerHost,
        link: LinkId,
        address: Option<SocketAddr>,
        registration: WorkerRegistration,
    },
    /// The link broke. The worker may well be back soon, with all it had.
    Detached {
        worker: WorkerId,
        link: LinkId,
    },
    /// The worker's node has been silent for `dead-after`.
    Dead(WorkerId),
    WorkerUpdate {
        worker: WorkerId,
        link: LinkId,
        update: WorkerUpdate,
    },
    /// The log rejected a commit, and now has no committed attempt for this task.
    Rejected {
        job: JobId,
        task: TaskId,
    },
    ClusterConditions(ClusterConditions),
    /// Time has passed.
    Tick,
}

/// What administrators can change while jobs run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterConditions {
    pub dead_after: Duration,
    pub drain_grace: Duration,
    pub drain_states: BTreeMap<WorkerId, DrainState>,
    pub preempt_after: Duration,
    /// By name, the users whose weight is not the default.
    pub weights: Arc<BTreeMap<String, u32>>,
}

/// Either a job's plan tasks, or its maps and reduces.
#[derive(Debug)]
pub struct PhaseSpec {
    pub job: JobId,
    pub description_serial: u64,
    /// `Plan` or `Map`. The scheduler treats plan tasks as the maps of a job with no reducers.
    pub kind: TaskKind,
    pub maps: Vec<MapSpec>,
    pub maps_to_load: usize,
    pub reducers: u32,
    /// The reduces that are committed already and read the committed maps.
    pub reduces_done: Vec<u32>,
    pub attempts: Attempts,
    pub policy: SchedulingPolicy,
}

/// What the scheduler needs to know of one map.
#[derive(Debug)]
pub struct MapSpec {
    pub bytes: u64,
    /// Where its input lies. With none, any worker is as good as another.
    pub hosts: Vec<WorkerHost>,
    pub split_key: u128,
    /// For a map that is committed already: its worker, and its digest if it has an output for reducers.
    pub committed: Option<(WorkerId, Option<u64>)>,
}

/// The options of a job that affect scheduling.
#[derive(Clone, Debug)]
pub struct SchedulingPolicy {
    pub owner: String,
    /// Among its owner's jobs.
    pub priority: i32,
    /// What each running attempt takes of its worker.
    pub demand: Resources,
    /// The job asked for that memory, so a worker with less will not do.
    pub requires_memory: bool,
    pub required_labels: Labels,
    /// Otherwise a worker that cannot confine its tasks may refuse them.
    pub owner_is_admin: bool,
    pub max_attempts: u32,
    pub backup_tasks: bool,
    pub deadline: Option<Instant>,
    /// Workers may have results already, so nothing starts until they have reported their finished attempts.
    pub expect_finished_attempts: bool,
    /// The job ran under an earlier leader, so workers that have not yet found this one are awaited briefly too.
    pub resumed: bool,
}

impl SchedulingPolicy {
    /// Whether only certain workers will do, however large the others are.
    pub(super) fn is_constrained(&self) -> bool {
        self.demand.gpus > 0 || !self.required_labels.is_empty()
    }

    /// What one running attempt adds to its owner's usage.
    pub(super) fn usage(&self) -> Usage {
        Usage {
            total: self.demand,
            constrained: if self.is_constrained() { self.demand } else { Resources::default() },
        }
    }
}

/// What the scheduler asks its coordinator to do.
#[derive(Debug)]
pub enum SchedulerAction {
    /// Send the job's description.
    Open {
        worker: WorkerId,
        job: JobId,
    },
    Start {
        worker: WorkerId,
        attempt: AttemptId,
        number: u32,
    },
    GrantSlot {
        worker: WorkerId,
        attempt: AttemptId,
    },
    Kill {
        worker: WorkerId,
        attempt: AttemptId,
    },
    OutputLocations {
        worker: WorkerId,
        job: JobId,
        locations: MapOutputLocations,
    },
    /// Break the link, so that the worker registers again if it is alive.
    Disconnect(WorkerId),
    /// Commit this attempt. The log keeps order, so the scheduler goes on without waiting.
    Commit {
        job: JobId,
        task: TaskId,
        worker: WorkerId,
        locality: LocalityLevel,
        success: Box<AttemptSuccess>,
    },
    /// Every task of the phase has a committed attempt, and all reduces read the same maps.
    Complete(JobId),
    /// The scheduler has dropped the job.
    Fail {
        job: JobId,
        fatal_error: JobFailureCause,
        attempts: Attempts,
    },
    /// For the record: this attempt was started by an earlier leader, and goes on.
    Adopted {
        worker: WorkerId,
        attempt: AttemptId,
    },
    /// For the record: these attempts, and so many map outputs, went with a worker that died or restarted.
    Lost {
        job: JobId,
        worker: WorkerId,
        attempts: Vec<AttemptId>,
        outputs: u32,
    },
}

/// Why a job cannot succeed.
#[derive(Debug, PartialEq, Eq)]
pub enum JobFailureCause {
    Task {
        task: TaskId,
        worker: WorkerId,
        failures: u32,
        failure: Failure,
    },
    /// Its workers keep dying, or cannot reach each other.
    LostTooOften(TaskId),
    /// Its output differs from run to run, and it keeps being run again.
    Nondeterministic(TaskId),
    TimedOut,
    NoWorkers,
    /// The workers on which its tasks fit cannot confine them. This is one of those.
    Unconfined(WorkerId),
    /// No worker in service has the labels that it requires.
    NoLabels,
    /// Its tasks fit on no worker with those labels. There is no closest one if all are drained.
    NoFit {
        closest: Option<(WorkerId, Resources)>,
    },
}
