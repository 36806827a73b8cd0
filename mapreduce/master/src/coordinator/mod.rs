//! Does the I/O for the scheduler. It feeds the scheduler the job table and the workers' updates, and turns its actions
//! into commands and log entries. A cluster's leader runs one coordinator for its term, and `--local` one for its job.

mod actions;
pub mod backend;
mod failure_message;
mod inputs;
mod log_entries;
mod pending_decisions;
mod phase_loader;
mod table_changes;
mod wait_message;
mod worker_ids;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::future::ready;
use std::time::Duration;

use chunkmill_mapreduce_state::JobAnswer;
use chunkmill_mapreduce_state::ids::{JobId, TaskId};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use tokio::sync::{mpsc, watch};
use tokio::task::yield_now;

use self::backend::{CommandError, CoordinatorBackend};
pub use self::inputs::{CommandSender, CoordinatorInput};
use self::pending_decisions::PendingDecisions;
use self::phase_loader::PhaseLoader;
use self::worker_ids::WorkerIds;
use crate::history::live_progress::LiveProgress;
use crate::plan::task_inputs::TaskInputs;
pub use crate::schedule::LinkId;
use crate::schedule::{ClusterConditions, Scheduler, SchedulerEvent, WorkerId};

const TICK: Duration = Duration::from_millis(50);

/// Drives the scheduler for all running jobs.
pub struct Coordinator<S> {
    backend: S,
    scheduler: Scheduler,
    /// As last passed to the scheduler.
    conditions: ClusterConditions,
    /// The draining workers that no job uses, as last reported to the backend.
    released: BTreeSet<WorkerId>,
    worker_ids: WorkerIds,
    links: HashMap<WorkerId, (LinkId, CommandSender)>,
    linked: HashMap<u64, WorkerId>,
    phases: BTreeMap<JobId, TaskInputs>,
    loading: BTreeMap<JobId, PhaseLoader>,
    live: LiveProgress,
    decisions: PendingDecisions,
    pending: FuturesOrdered<PendingEntry>,
    /// How many of the pending entries commit an attempt, for each job that has any.
    pending_commits: BTreeMap<JobId, usize>,
}

/// An entry on its way into the log.
type PendingEntry = BoxFuture<'static, (JobId, Awaited, Result<JobAnswer, CommandError>)>;

#[derive(Clone, Copy)]
enum Awaited {
    Commit(TaskId),
    Decision,
    End,
}

impl<S: CoordinatorBackend> Coordinator<S> {
    pub fn new(backend: S) -> Self {
        // Half the range, so that counting up never wraps.
        let scheduler = Scheduler::new(backend.now(), backend.settings().dead_after, backend.random() >> 1);
        Self {
            backend,
            scheduler,
            conditions: ClusterConditions::default(),
            released: BTreeSet::new(),
            worker_ids: WorkerIds::default(),
            links: HashMap::new(),
            linked: HashMap::new(),
            phases: BTreeMap::new(),
            loading: BTreeMap::new(),
            live: LiveProgress::default(),
            decisions: PendingDecisions::default(),
            pending: FuturesOrdered::new(),
            pending_commits: BTreeMap::new(),
        }
    }

    /// Runs until it is dropped or its inputs end. `applied` changes whenever the job table may have.
    pub async fn run(
        mut self,
        mut inputs: mpsc::Receiver<CoordinatorInput>,
        mut applied: watch::Receiver<u64>,
        resumed: bool,
    ) {
        self.follow_table(resumed);
        // Every job must be loaded before a worker registers, or the worker's running attempts would be killed as
        // unknown.
        while self.load_next_batch() {
            yield_now().await;
        }
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                input = inputs.recv() => match input {
                    Some(input) => self.handle(input),
                    None => return,
                },
                Ok(()) = applied.changed() => self.follow_table(false),
                true = self.process_log_answer() => {}
                () = ready(()), if !self.loading.is_empty() => {
                    self.load_next_batch();
                    yield_now().await;
                }
                _ = ticks.tick(), if !self.phases.is_empty() => self.tick(),
            }
        }
    }

    pub fn tick(&mut self) {
        self.schedule(SchedulerEvent::Tick);
        self.release();
    }
}
