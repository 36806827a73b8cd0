//! What goes into the scheduler and what comes out.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use chunkmill_dfs_state::DrainState;
use chunkmill_mapreduce_protocol::failure::Failure;
use chunkmill_mapreduce_protocol::link::{WorkerRegistration, WorkerUpdate};
use chunkmill_mapreduce_protocol::output_locations::MapOutputLocations;
use chunkmill_mapreduce_protocol::resources::Resources;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId, TaskId, TaskKind};
use chunkmill_mapreduce_state::{AttemptSuccess, Attempts, LocalityLevel};

/// Small and dense: it indexes tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkerId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RackId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Host {
    pub worker: WorkerId,
    pub rack: RackId,
}

/// Numbers the links of all workers. A restarted worker has a new one, so nothing from its past life is heeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkId(pub u64);

#[derive(Debug)]
pub enum Event {
    /// Starts a phase of a job, in place of any earlier one, once it has all its maps.
    Begin(Box<Phase>),
    /// The next of the maps that were still to come.
    Maps {
        job: JobId,
        maps: Vec<MapShape>,
    },
    /// The job has ended.
    Stop(JobId),
    Joined {
        host: Host,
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
    /// The log did not take a winner, and now has none for this task.
    Rejected {
        job: JobId,
        task: TaskId,
    },
    Circumstances(Circumstances),
    /// Time has passed.
    Tick,
}

/// What administrators can change while jobs run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Circumstances {
    pub dead_after: Duration,
    pub drain_grace: Duration,
    pub departures: BTreeMap<WorkerId, DrainState>,
}

/// Either a job's plan tasks, or its maps and reduces.
#[derive(Debug)]
pub struct Phase {
    pub job: JobId,
    pub description_serial: u64,
    /// `Plan` or `Map`. The scheduler treats plan tasks as the maps of a job with no reducers.
    pub kind: TaskKind,
    pub maps: Vec<MapShape>,
    pub maps_to_come: usize,
    pub reducers: u32,
    /// Those whose logged winners read the logged maps.
    pub reduces_done: Vec<u32>,
    pub attempts: Attempts,
    pub policy: Policy,
}

#[derive(Debug)]
pub struct MapShape {
    pub bytes: u64,
    /// Where its input lies. With none, any worker is as good as another.
    pub hosts: Vec<Host>,
    pub split_key: u128,
    /// The logged winner's worker, and its digest if it has an output for reducers.
    pub winner: Option<(WorkerId, Option<u64>)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// What each running attempt takes of its worker.
    pub demand: Resources,
    /// The job asked for that memory, so a worker with less will not do.
    pub insists_on_memory: bool,
    /// Otherwise a worker that cannot confine its tasks may refuse them.
    pub owner_is_admin: bool,
    pub max_attempts: u32,
    pub backup_tasks: bool,
    pub deadline: Option<Instant>,
    /// Workers may have results already, so their offers are awaited before anything starts.
    pub expect_offers: bool,
    /// The job ran under an earlier leader, so workers that have not yet found this one are awaited briefly too.
    pub resumed: bool,
}

#[derive(Debug)]
pub enum Action {
    /// Send the job's brief.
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
    /// Break the link, so that the worker says hello again if it lives.
    Dismiss(WorkerId),
    /// Log this winner. The log keeps order, so the scheduler goes on without waiting.
    Won {
        job: JobId,
        task: TaskId,
        worker: WorkerId,
        distance: LocalityLevel,
        success: Box<AttemptSuccess>,
    },
    /// Every task of the phase has a winner, and all reduces read the same maps.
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
    Unsteady(TaskId),
    TimedOut,
    NoWorkers,
    /// The workers on which its tasks fit cannot confine them. This is one of those.
    Unconfined(WorkerId),
    /// Its tasks fit on no worker. There is no closest one if all are drained.
    NoFit {
        closest: Option<(WorkerId, Resources)>,
    },
}
