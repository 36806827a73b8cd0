//! What a coordinator needs of the place where it runs: a cluster's leader, a `--local` run, or a simulator.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use chunkmill_dfs::{ChunkId, NodeAddress, Settings};
use chunkmill_dfs_state::{DrainState, Mac};
use chunkmill_mapreduce_protocol::clock::now_ms;
use chunkmill_mapreduce_protocol::link::AttemptOutcome;
use chunkmill_mapreduce_protocol::outside::OutsideStorage;
use chunkmill_mapreduce_protocol::report::AttemptLog;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId};
use chunkmill_mapreduce_state::{JobAnswer, JobCommand, JobTable};
use futures_util::future::BoxFuture;

use crate::file_tree::FileTree;
use crate::history::timeline::TimelineEvent;

/// Why a command got no answer.
#[derive(Clone, Copy, Debug)]
pub enum CommandError {
    /// This master has lost the lead.
    NotLeader,
    TooLarge,
}

/// The log, the file system and the job history, as a coordinator uses them.
pub trait CoordinatorBackend: Send + Sync + 'static {
    fn peek<R>(&self, look: impl FnOnce(&JobTable) -> R) -> R;
    /// Queues the command at once, behind earlier ones.
    fn log(&self, command: JobCommand) -> BoxFuture<'static, Result<JobAnswer, CommandError>>;
    /// Runs `work` on a snapshot of the job table and the file tree. It may take long, and blocks no request meanwhile.
    fn plan<R: Send + 'static>(
        &self,
        work: impl FnOnce(&JobTable, &dyn FileTree) -> R + Send + 'static,
    ) -> BoxFuture<'static, R>;
    /// The storage outside the cluster that a job uses, if any. Its calls block, so only planning may make them.
    fn outside(&self, _job: JobId) -> Option<Arc<dyn OutsideStorage>> {
        None
    }
    fn holders(&self, chunks: &[ChunkId]) -> Vec<Vec<Arc<NodeAddress>>>;
    fn settings(&self) -> Settings;
    /// Absent where there is no trash.
    fn trash_bytes(&self) -> Option<u64>;
    fn record_attempt(&self, attempt: AttemptId, outcome: &AttemptOutcome, log: &AttemptLog);
    /// Adds to a job's timeline. Only a cluster keeps timelines, for its status pages.
    fn record_event(&self, _job: JobId, _event: TimelineEvent) {}

    /// Drops a value that may be large, off the coordinator's thread if possible.
    fn discard(&self, _value: impl Send + 'static) {}

    fn shuffle_ticket(&self, _job: JobId) -> Mac {
        Mac::default()
    }

    /// The slots of a worker in this process, which are known before it registers.
    fn own_slots(&self) -> u32 {
        0
    }

    /// Only a cluster has other members.
    fn is_admin(&self, _member: &str) -> bool {
        true
    }

    /// The members whose weight is not the default.
    fn weights(&self) -> Arc<BTreeMap<String, u32>> {
        Arc::default()
    }

    /// The nodes that are being drained, or have been.
    fn drain_states(&self) -> BTreeMap<String, DrainState> {
        BTreeMap::new()
    }

    /// Reports the draining nodes that no job uses any more.
    fn release(&self, _nodes: BTreeSet<String>) {}

    // A simulator overrides the clocks and the random numbers.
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
