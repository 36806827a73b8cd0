//! What a coordinator needs of the place where it runs: a cluster's leader, a `--local` run, or a simulator.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use chunkmill_dfs::protocol::Departure;
use chunkmill_dfs::{ChunkId, NodeAddress, Settings};
use futures_util::future::BoxFuture;

use super::chronicle::Happening;
use super::layout::Sources;
use super::record::JobRecord;
use super::table::{JobAnswer, JobCommand, JobTable};
use crate::clock::now_ms;
use crate::ids::{AttemptId, JobId};
use crate::report::AttemptLog;

pub trait Site: Send + Sync + 'static {
    fn peek<R>(&self, look: impl FnOnce(&JobTable) -> R) -> R;
    /// Queues the command at once, behind earlier ones. No answer means that this leader's time is over.
    fn log(&self, command: JobCommand) -> BoxFuture<'static, Option<JobAnswer>>;
    fn sources(&self, record: &JobRecord) -> Sources;
    fn holders(&self, chunks: &[ChunkId]) -> Vec<Vec<Arc<NodeAddress>>>;
    fn settings(&self) -> Settings;
    /// Absent where there is no trash.
    fn trash_bytes(&self) -> Option<u64>;
    fn remember(&self, attempt: AttemptId, log: &AttemptLog);
    /// Only a cluster keeps chronicles, for its status pages.
    fn note(&self, _job: JobId, _happening: Happening) {}

    /// The nodes that are being drained, or have been.
    fn departures(&self) -> BTreeMap<String, Departure> {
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

    fn random(&self) -> u64 {
        fastrand::u64(..)
    }
}
