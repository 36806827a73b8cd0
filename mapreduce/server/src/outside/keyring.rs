//! The S3 credentials of the running jobs. They are in no log and on no disk, so a new leader asks the nodes, which
//! keep them encrypted. Only a job's workers get them in the clear.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use chunkmill_common::task::lock;
use chunkmill_dfs_master::Master;
use chunkmill_mapreduce_protocol::outside::{
    CREDENTIALS_WAIT, CredentialAnswer, Credentials, NodeRequest, NodeResponse,
};
use chunkmill_mapreduce_state::ids::{JobId, TaskKind};
use chunkmill_mapreduce_state::{Cluster, JobTable};

use super::encryption::{decrypt, encrypt};
use super::holders::KeyHolders;
use super::nodes::Nodes;

/// So many nodes get a job's encrypted credentials at once.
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
    holders: Arc<Mutex<HashMap<JobId, KeyHolders>>>,
}

fn is_over(jobs: &JobTable, job: JobId) -> bool {
    jobs.get(job).is_none_or(|record| record.summary.is_some() && !record.is_finishing())
}

impl Keyring {
    pub fn new(master: Master<Cluster>) -> Self {
        Self { master, jobs: Arc::default(), holders: Arc::default() }
    }

    pub async fn give(&self, nodes: &Nodes, job: JobId, credentials: Credentials) {
        let encrypted = encrypt(nodes.leading.secret(), job, &credentials);
        lock(&self.jobs).insert(job, Keys::Known(credentials));
        let keepers = Vec::from_iter(nodes.live().into_iter().take(KEEPERS));
        nodes.ask_each(&keepers, &NodeRequest::KeepCredentials(job, encrypted), NODE_WAIT).await;
    }

    /// The nodes that this master has given the job's credentials to, or that have done its tasks.
    pub fn holders(&self, job: JobId) -> KeyHolders {
        let holders = lock(&self.holders).entry(job).or_default().clone();
        if holders.names().is_empty() {
            holders.add(self.master.log().peek(|cluster| {
                let results = &cluster.jobs.get(job)?.results;
                let mut done =
                    results.committed_attempts(TaskKind::Reduce).chain(results.committed_attempts(TaskKind::Map));
                done.find(|(_, attempt)| !attempt.reused).map(|(_, attempt)| attempt.node.clone())
            }));
        }
        holders
    }

    pub fn is_lost(&self, job: JobId) -> bool {
        matches!(lock(&self.jobs).get(&job), Some(Keys::LostSince(_)))
    }

    /// The caller has made sure that this master leads.
    pub async fn find(&self, nodes: &Nodes, job: JobId) -> CredentialAnswer {
        let secret = nodes.leading.secret();
        let known = |keys: &Credentials| CredentialAnswer::Known(keys.clone(), encrypt(secret, job, keys));
        if self.master.log().peek(|cluster| is_over(&cluster.jobs, job)) {
            return CredentialAnswer::Ended;
        } else if let Some(Keys::Known(credentials)) = lock(&self.jobs).get(&job) {
            return known(credentials);
        }
        let answers = nodes.ask_each(&nodes.live(), &NodeRequest::RecallCredentials(job), NODE_WAIT).await;
        let mut jobs = lock(&self.jobs);
        for answer in answers {
            if let NodeResponse::Credentials(encrypted) = answer {
                jobs.extend(decrypt(secret, job, &encrypted).map(|found| (job, Keys::Known(found))));
            }
        }
        match jobs.entry(job).or_insert_with(|| Keys::LostSince(Instant::now())) {
            Keys::Known(credentials) => known(credentials),
            Keys::LostSince(since) if since.elapsed() < CREDENTIALS_WAIT => CredentialAnswer::Awaited,
            Keys::LostSince(_) => CredentialAnswer::Lost,
        }
    }

    /// Forgets the credentials of the jobs that are over.
    pub fn prune(&self) {
        let mut held = Vec::from_iter(lock(&self.jobs).keys().copied());
        held.extend(lock(&self.holders).keys());
        let leads = self.master.leading().borrow().is_some();
        let over = self.master.log().peek(|it| Vec::from_iter(held.into_iter().filter(|&job| is_over(&it.jobs, job))));
        lock(&self.jobs).retain(|job, keys| !over.contains(job) && (leads || matches!(keys, Keys::Known(_))));
        lock(&self.holders).retain(|job, _| !over.contains(job));
    }
}
