//! A submission on a simulated leader. It takes the real steps, and the leader may be deposed before the last.

use std::cell::Cell;
use std::sync::Arc;

use chunkmill_common::rpc::RequestId;
use chunkmill_mapreduce_master::coordinator::backend::CoordinatorBackend;
use chunkmill_mapreduce_master::outside::OutsideListing;
use chunkmill_mapreduce_protocol::spec::JobSpec;
use chunkmill_mapreduce_server::submission::{SubmissionLog, submit};
use chunkmill_mapreduce_state::{Cluster, ClusterAnswer, ClusterCommand, DraftId, JobAnswer, SubmissionCommand};
use futures_util::FutureExt;

use super::backend::SimulatedBackend;

struct Request<'a> {
    backend: &'a SimulatedBackend,
    id: RequestId,
    /// How many more entries the leader gets into the log.
    entries_left: Cell<usize>,
}

impl SimulatedBackend {
    /// Submits a job. Returns `None` if that takes more than `most_entries` log entries.
    pub fn submit(&self, id: RequestId, spec: &JobSpec, most_entries: usize) -> Option<JobAnswer> {
        let request = Request { backend: self, id, entries_left: most_entries.into() };
        let answer = submit(&request, DraftId(self.random()), "user", spec, None).now_or_never();
        answer.expect("the simulated log answers at once").ok()
    }
}

impl Request<'_> {
    fn apply(&self, id: Option<RequestId>, command: SubmissionCommand) -> Result<JobAnswer, ()> {
        self.entries_left.set(self.entries_left.get().checked_sub(1).ok_or(())?);
        match self.backend.apply(self.backend.now_ms(), id, ClusterCommand::Submission(command)) {
            ClusterAnswer::Job(answer) => Ok(answer),
            ClusterAnswer::Dfs(_) => panic!("the answer is a file's"),
        }
    }
}

impl SubmissionLog for Request<'_> {
    type Error = ();

    async fn plan<R: Send + 'static>(&self, work: impl FnOnce(&Cluster) -> R) -> Result<R, ()> {
        Ok(self.peek(work))
    }

    fn peek<R>(&self, look: impl FnOnce(&Cluster) -> R) -> R {
        look(self.backend.view().log.machine())
    }

    async fn propose(&self, command: SubmissionCommand, is_last: bool) -> Result<JobAnswer, ()> {
        self.apply(is_last.then_some(self.id), command)
    }

    fn outside(&self) -> Option<Arc<OutsideListing>> {
        let view = self.backend.view();
        Some(Arc::new(OutsideListing::new(view.bucket.for_term(view.term))))
    }

    fn send(&self, command: SubmissionCommand) {
        let _leader_fallen = self.apply(None, command);
    }
}
