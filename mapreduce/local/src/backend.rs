//! The coordinator's backend for one local job. There is no Raft log, so each command is applied to the
//! job table at once.

use std::sync::{Arc, Mutex, MutexGuard};

use chunkmill_common::task::blocking;
use chunkmill_dfs::{ChunkId, NodeAddress, Settings};
use chunkmill_mapreduce_master::coordinator::backend::{CommandError, CoordinatorBackend};
use chunkmill_mapreduce_master::file_tree::FileTree;
use chunkmill_mapreduce_master::history::log_budget::within_budget;
use chunkmill_mapreduce_master::outside::{MixedTree, OutsideListing};
use chunkmill_mapreduce_master::plan::plan_submission;
use chunkmill_mapreduce_protocol::Error;
use chunkmill_mapreduce_protocol::clock::now_ms;
use chunkmill_mapreduce_protocol::link::AttemptOutcome;
use chunkmill_mapreduce_protocol::outside::OutsideStorage;
use chunkmill_mapreduce_protocol::report::AttemptLog;
use chunkmill_mapreduce_protocol::resources::Resources;
use chunkmill_mapreduce_protocol::spec::JobSpec;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId};
use chunkmill_mapreduce_state::{JobAnswer, JobCommand, JobOutcome, JobTable};
use chunkmill_state::Context;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use tokio::sync::watch;

use crate::outside::DirectStorage;
use crate::tree::LocalTree;

#[derive(Clone)]
pub struct LocalBackend(Arc<BackendInner>);

struct BackendInner {
    state: Mutex<LocalState>,
    applied: watch::Sender<u64>,
    outside: Option<Arc<DirectStorage>>,
}

pub struct LocalState {
    pub table: JobTable,
    pub tree: LocalTree,
    pub logs: Vec<AttemptLog>,
    log_bytes: usize,
}

impl LocalBackend {
    pub fn new(table: JobTable, tree: LocalTree, outside: Option<Arc<DirectStorage>>) -> Self {
        let state = Mutex::new(LocalState { table, tree, logs: Vec::new(), log_bytes: 0 });
        Self(Arc::new(BackendInner { state, applied: watch::Sender::new(0), outside }))
    }

    /// Present if the job has input or output in S3.
    pub fn direct_storage(&self) -> Option<&DirectStorage> {
        self.0.outside.as_deref()
    }

    pub fn state(&self) -> MutexGuard<'_, LocalState> {
        self.0.state.lock().expect("not poisoned")
    }

    pub fn applied(&self) -> watch::Receiver<u64> {
        self.0.applied.subscribe()
    }

    /// `None` means a pipeline stage that need not run.
    pub fn submit(
        &self,
        owner: &str,
        spec: &JobSpec,
        outside: Option<&OutsideListing>,
    ) -> Result<Option<JobId>, Error> {
        let LocalState { table, tree, .. } = &mut *self.state();
        let plan = |tree: &dyn FileTree| plan_submission((table, tree, &self.settings()), owner, spec, None);
        let Some((job, inputs)) = MixedTree::run(tree, outside, plan)? else {
            return Ok(None);
        };
        tree.open(&inputs).map_err(Error::Refused)?;
        // The job number 0 marks a job as local.
        let id = JobId { number: 0, era: fastrand::u32(..) };
        table.admit(context(), id, job, None, inputs);
        Ok(Some(id))
    }

    pub fn apply(&self, command: JobCommand) -> JobAnswer {
        let answer = {
            let LocalState { table, tree, .. } = &mut *self.state();
            let command = match command {
                JobCommand::BeginPublishing { job, attempts, .. } if let Err(error) = tree.check_inputs() => {
                    JobCommand::End { job, outcome: JobOutcome::failure(error), attempts: Some(attempts) }
                }
                command => command,
            };
            table.apply(tree, context(), command)
        };
        self.0.applied.send_modify(|count| *count += 1);
        answer
    }
}

fn context() -> Context {
    let time_ms = now_ms();
    Context { time_ms, uptime_ms: time_ms, ..Context::default() }
}

impl CoordinatorBackend for LocalBackend {
    fn peek<R>(&self, look: impl FnOnce(&JobTable) -> R) -> R {
        look(&self.state().table)
    }

    fn log(&self, command: JobCommand) -> BoxFuture<'static, Result<JobAnswer, CommandError>> {
        ready(Ok(self.apply(command))).boxed()
    }

    fn plan<R: Send + 'static>(
        &self,
        work: impl FnOnce(&JobTable, &dyn FileTree) -> R + Send + 'static,
    ) -> BoxFuture<'static, R> {
        let state = self.state();
        if self.0.outside.is_none() {
            return ready(work(&state.table, &state.tree)).boxed();
        }
        let (table, tree) = (state.table.clone(), state.tree.view());
        blocking(move || work(&table, &tree)).boxed()
    }

    fn outside(&self, _: JobId) -> Option<Arc<dyn OutsideStorage>> {
        self.0.outside.clone().map(|direct| direct as _)
    }

    fn holders(&self, _: &[ChunkId]) -> Vec<Vec<Arc<NodeAddress>>> {
        Vec::new()
    }

    fn settings(&self) -> Settings {
        Settings::default()
    }

    fn own_slots(&self) -> u32 {
        Resources::of_this_machine().cores
    }

    fn trash_bytes(&self) -> Option<u64> {
        None
    }

    fn record_attempt(&self, _: AttemptId, outcome: &AttemptOutcome, log: &AttemptLog) {
        let mut state = self.state();
        let log = within_budget(&mut state.log_bytes, outcome, log);
        state.logs.push(log);
    }
}
