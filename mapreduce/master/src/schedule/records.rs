//! What the scheduler keeps of each task, attempt and worker of a job.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use chunkmill_mapreduce_protocol::failure::FailureCause;
use chunkmill_mapreduce_protocol::link::AttemptPhase;
use chunkmill_mapreduce_state::ids::{AttemptId, TaskId};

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

/// A job counts as small until its ended attempts have had slots for this long in all.
const SMALL_JOB_SLOT_TIME: Duration = Duration::from_secs(60);

/// What a job has taken and lost by preemption. It lasts from one phase to the next.
#[derive(Default)]
pub(super) struct PreemptionRecord {
    /// Since when others may have been holding slots that are due to it.
    pub owed_since: Option<Instant>,
    first_owed: Option<Instant>,
    /// It has been owed a slot `preempt-after` or more after it first was, or it follows a small job that has.
    has_waited: bool,
    pub searched_in_vain: Option<Instant>,
    /// When it first took a slot.
    pub first_claim: Option<Instant>,
    /// The latest reducer that was moved to where a slot can be had.
    pub moved_reducer: Option<AttemptId>,
    /// When it last lost an attempt that had GPUs, or to a job that needs them.
    pub last_gpu_loss: Option<Instant>,
    pub slot_time: Duration,
    /// For each task that has been preempted, how long those attempts had run.
    pub lost_work: BTreeMap<TaskId, Duration>,
}

impl PreemptionRecord {
    pub fn new(has_waited: bool) -> Self {
        Self { has_waited, ..Self::default() }
    }

    pub fn note_owed(&mut self, is_owed: bool, now: Instant, preempt_after: Duration) {
        self.owed_since = is_owed.then(|| self.owed_since.unwrap_or(now));
        self.has_waited |= is_owed && now - *self.first_owed.get_or_insert(now) >= preempt_after;
    }

    /// One that has been preempted is not, or two jobs would take one slot from each other in turn.
    pub fn is_small(&self) -> bool {
        self.slot_time < SMALL_JOB_SLOT_TIME && self.lost_work.is_empty()
    }

    /// A small job waits only once, and not for each of its tasks. From then on it also wins ties.
    pub fn is_favoured(&self) -> bool {
        self.has_waited && self.is_small()
    }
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
