//! What a coordinator needs of the place where it runs: a cluster's leader, a `--local` run, or a simulator.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use chunkmill_dfs::{ChunkId, NodeAddress, Settings};
use chunkmill_dfs_state::{DrainState, Seal};
use chunkmill_mapreduce_protocol::clock::now_ms;
use chunkmill_mapreduce_protocol::report::AttemptLog;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId};
use chunkmill_mapreduce_state::{JobAnswer, JobCommand, JobTable};
use futures_util::future::BoxFuture;

use crate::history::timeline::TimelineEvent;
use crate::plan::FileTree;

/// Why a command got no answer.
#[derive(Clone, Copy, Debug)]
pub enum LogError {
    /// This leader's time is over.
    NotLeader,
    TooLarge,
}

pub trait CoordinatorBackend: Send + Sync + 'static {
    fn peek<R>(&self, look: impl FnOnce(&JobTable) -> R) -> R;
    /// Queues the command at once, behind earlier ones.
    fn log(&self, command: JobCommand) -> BoxFuture<'static, Result<JobAnswer, LogError>>;
    /// Does work of any length on one moment of the table and the tree, and holds no request up meanwhile.
    fn plan<R: Send + 'static>(
        &self,
        work: impl FnOnce(&JobTable, &dyn FileTree) -> R + Send + 'static,
    ) -> BoxFuture<'static, R>;
    fn holders(&self, chunks: &[ChunkId]) -> Vec<Vec<Arc<NodeAddress>>>;
    fn settings(&self) -> Settings;
    /// Absent where there is no trash.
    fn trash_bytes(&self) -> Option<u64>;
    fn remember(&self, attempt: AttemptId, log: &AttemptLog);
    /// Only a cluster keeps chronicles, for its status pages.
    fn note(&self, _job: JobId, _happening: TimelineEvent) {}

    /// Frees something that may be large.
    fn discard(&self, _value: impl Send + 'static) {}

    fn shuffle_ticket(&self, _job: JobId) -> Seal {
        Seal::default()
    }

    /// Only a cluster has other members.
    fn is_admin(&self, _member: &str) -> bool {
        true
    }

    /// The nodes that are being drained, or have been.
    fn departures(&self) -> BTreeMap<String, DrainState> {
        BTreeMap::new()
    }

    /// Names those of them that no job uses.
    fn release(&self, _nodes: BTreeSet<String>) {}

    // A simulator has its own time and chance.
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn now_ms(&self) -> u64 {
        now_ms()
    }

    /// The clock by which the log measures a job.
    fn uptime_ms(&self) -> u64 {
        self.now_ms()
    }

    fn random(&self) -> u64 {
        fastrand::u64(..)
    }
}
