//! The S3 credentials of the running jobs. They are in no log and on no disk, so a new leader asks the nodes for them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use chunkmill_common::task::lock;
use chunkmill_dfs_master::Master;
use chunkmill_mapreduce_protocol::outside::{
    CREDENTIALS_WAIT, CredentialAnswer, Credentials, NodeRequest, NodeResponse,
};
use chunkmill_mapreduce_state::ids::JobId;
use chunkmill_mapreduce_state::{Cluster, JobTable};

use super::nodes::Nodes;

/// So many nodes get a job's credentials at once. The others ask for them with their first task.
const KEEPERS: usize = 3;
const NODE_WAIT: Duration = Duration::from_secs(2);

enum Keys {
    Known(Credentials),
    LostSince(Instant),
}

/// Clones share it.
#[derive(Clone)]
pub struct Keyring {
    master: Master<Cluster>,
    jobs: Arc<Mutex<HashMap<JobId, Keys>>>,
}

fn is_over(jobs: &JobTable, job: JobId) -> bool {
    jobs.get(job).is_none_or(|record| record.summary.is_some() && !record.is_finishing())
}

impl Keyring {
    pub fn new(master: Master<Cluster>) -> Self {
        Self { master, jobs: Arc::default() }
    }

    pub async fn give(&self, nodes: &Nodes, job: JobId, credentials: Credentials) {
        lock(&self.jobs).insert(job, Keys::Known(credentials.clone()));
        let keepers = Vec::from_iter(nodes.live().into_iter().take(KEEPERS));
        nodes.ask_each(&keepers, &NodeRequest::KeepCredentials(job, credentials), NODE_WAIT).await;
    }

    pub fn is_lost(&self, job: JobId) -> bool {
        matches!(lock(&self.jobs).get(&job), Some(Keys::LostSince(_)))
    }

    /// The caller has made sure that this master leads.
    pub async fn find(&self, nodes: &Nodes, job: JobId) -> CredentialAnswer {
        if self.master.log().peek(|cluster| is_over(&cluster.jobs, job)) {
            return CredentialAnswer::Ended;
        } else if let Some(Keys::Known(credentials)) = lock(&self.jobs).get(&job) {
            return CredentialAnswer::Known(credentials.clone());
        }
        let answers = nodes.ask_each(&nodes.live(), &NodeRequest::RecallCredentials(job), NODE_WAIT).await;
        let mut jobs = lock(&self.jobs);
        for answer in answers {
            jobs.extend(if let NodeResponse::Credentials(found) = answer {
                Some((job, Keys::Known(found)))
            } else {
                None
            });
        }
        match jobs.entry(job).or_insert_with(|| Keys::LostSince(Instant::now())) {
            Keys::Known(credentials) => CredentialAnswer::Known(credentials.clone()),
            Keys::LostSince(since) if since.elapsed() < CREDENTIALS_WAIT => CredentialAnswer::Awaited,
            Keys::LostSince(_) => CredentialAnswer::Lost,
        }
    }

    /// Forgets the credentials of the jobs that are over.
    pub fn prune(&self) {
        let (held, leads) =
            (Vec::from_iter(lock(&self.jobs).keys().copied()), self.master.leading().borrow().is_some());
        let over = self.master.log().peek(|it| Vec::from_iter(held.into_iter().filter(|&job| is_over(&it.jobs, job))));
        lock(&self.jobs).retain(|job, keys| !over.contains(job) && (leads || matches!(keys, Keys::Known(_))));
    }
}
