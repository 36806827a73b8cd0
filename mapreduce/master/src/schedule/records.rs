//! What the scheduler keeps of each task, attempt and worker of a job.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use chunkmill_mapreduce_protocol::failure::FailureCause;
use chunkmill_mapreduce_protocol::link::AttemptPhase;
use chunkmill_mapreduce_state::ids::AttemptId;

use super::{WorkerHost, WorkerId};

#[derive(Default)]
pub(super) struct TaskRecord {
    pub state: TaskState,
    pub bytes: u64,
    pub hosts: Box<[WorkerHost]>,
    pub started: u32,
    pub lost: u32,
    pub failures: Vec<(WorkerId, FailureCause)>,
    pub moved: Option<ReducerMove>,
}

/// A reducer was moved off the worker `from`, which could not fetch from `holder`. Either may be at fault.
#[derive(Clone, Copy)]
pub(super) struct ReducerMove {
    pub from: WorkerId,
    pub holder: WorkerId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum TaskState {
    #[default]
    Idle,
    Active,
    Done(WorkerId),
}

#[derive(Clone, Copy)]
pub(super) struct AttemptRecord {
    pub worker: WorkerId,
    pub phase: AttemptPhase,
    /// When it entered this phase.
    pub since: Instant,
    /// It entered this phase under an earlier leader, so `since` is too late.
    pub adopted: bool,
}

/// What one job runs and keeps on one worker, and how that worker has done for it.
#[derive(Default)]
pub(super) struct WorkerUse {
    pub attempts: BTreeSet<AttemptId>,
    pub reducers: u32,
    /// Maps whose output it holds.
    pub held: BTreeSet<u32>,
    pub failures_in_a_row: u32,
    /// Outputs that it has lost.
    pub outputs_lost: u32,
    pub excluded_until: Option<Instant>,
    /// A backup has overtaken one of its attempts.
    pub overtaken_until: Option<Instant>,
    /// Until then, other workers are assumed to be unable to fetch from it.
    pub unreachable_until: Option<Instant>,
    /// Since when it has had a free slot and no map with input here.
    pub locality_wait_since: Option<Instant>,
}

/// A fetch failure that is not reported again is forgotten after this.
const FETCH_FAILURE_EXPIRY: Duration = Duration::from_secs(30);

/// When fetch failures were first and last reported, by the fetching worker and the holder of the output.
#[derive(Default)]
pub(super) struct FetchFailures(BTreeMap<[WorkerId; 2], (Instant, Instant)>);

impl FetchFailures {
    /// Records a report, and returns how long fetches between the two have been failing.
    pub fn renew(&mut self, now: Instant, by: WorkerId, holder: WorkerId) -> Duration {
        self.0.retain(|_, (_, last)| now < *last + FETCH_FAILURE_EXPIRY);
        let (first, last) = self.0.entry([by, holder]).or_insert((now, now));
        *last = now;
        now - *first
    }

    /// The workers that this one cannot fetch from, or that cannot fetch from it.
    pub fn peers(&self, worker: WorkerId) -> BTreeSet<WorkerId> {
        self.0.keys().filter(|ends| ends.contains(&worker)).flatten().copied().filter(|&end| end != worker).collect()
    }

    pub fn forget(&mut self, worker: WorkerId) {
        self.0.retain(|ends, _| !ends.contains(&worker));
    }
}

/// The workers on which a job lets no later job start anything, until its own task fits.
#[derive(Default)]
pub(super) struct Reservation {
    pub workers: BTreeSet<WorkerId>,
    pub since: Option<Instant>,
}

/// How long the finished attempts of a kind took.
#[derive(Default)]
pub(super) struct TaskDurations {
    pub count: u32,
    time: Duration,
    pub bytes: u64,
}

impl TaskDurations {
    pub fn record(&mut self, time: Duration, bytes: u64) {
        self.count += 1;
        self.time += time;
        self.bytes += bytes;
    }

    pub fn mean(&self) -> Option<Duration> {
        self.time.checked_div(self.count)
    }
}
