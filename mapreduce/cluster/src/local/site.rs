//! The job table of one local job. With no other master to agree with, a command is applied as it is logged.

use std::sync::{Arc, Mutex, MutexGuard};

use chunkmill_dfs::{ChunkId, NodeAddress, Settings};
use chunkmill_job::protocol::Piece;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use tokio::sync::watch;

use super::tree::LocalTree;
use crate::clock::now_ms;
use crate::ids::AttemptId;
use crate::link::InputPiece;
use crate::master::history::within_budget;
use crate::master::layout::Sources;
use crate::master::record::JobRecord;
use crate::master::site::Site;
use crate::master::table::{JobAnswer, JobCommand, JobTable, Moment};
use crate::report::AttemptLog;

#[derive(Clone)]
pub struct LocalSite(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    applied: watch::Sender<u64>,
}

pub struct State {
    pub table: JobTable,
    pub tree: LocalTree,
    pub logs: Vec<AttemptLog>,
    log_bytes: usize,
}

impl LocalSite {
    pub fn new(table: JobTable, tree: LocalTree) -> Self {
        let state = Mutex::new(State { table, tree, logs: Vec::new(), log_bytes: 0 });
        Self(Arc::new(Shared { state, applied: watch::Sender::new(0) }))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().expect("not poisoned")
    }

    pub fn applied(&self) -> watch::Receiver<u64> {
        self.0.applied.subscribe()
    }

    pub fn apply(&self, command: JobCommand) -> JobAnswer {
        let moment = Moment { time_ms: now_ms(), era: fastrand::u32(..), settings: self.settings(), numbered: false };
        let answer = {
            let State { table, tree, .. } = &mut *self.state();
            table.apply(tree, moment, command)
        };
        self.0.applied.send_modify(|count| *count += 1);
        answer
    }
}

pub fn sources(record: &JobRecord) -> Sources {
    let whole = |path: &String| InputPiece {
        piece: Piece { path: path.clone(), file_bytes: 0, start: 0, end: 0 },
        pinned: None,
    };
    Sources { shipped: record.inputs.shipped.iter().map(|file| whole(&file.path)).collect(), ..Sources::default() }
}

impl Site for LocalSite {
    fn peek<R>(&self, look: impl FnOnce(&JobTable) -> R) -> R {
        look(&self.state().table)
    }

    fn log(&self, command: JobCommand) -> BoxFuture<'static, Option<JobAnswer>> {
        ready(Some(self.apply(command))).boxed()
    }

    fn sources(&self, record: &JobRecord) -> Sources {
        sources(record)
    }

    fn holders(&self, _: &[ChunkId]) -> Vec<Vec<Arc<NodeAddress>>> {
        Vec::new()
    }

    fn settings(&self) -> Settings {
        Settings::default()
    }

    fn trash_bytes(&self) -> Option<u64> {
        None
    }

    fn remember(&self, _: AttemptId, log: &AttemptLog) {
        let mut state = self.state();
        let log = within_budget(&mut state.log_bytes, log);
        state.logs.push(log);
    }
}
