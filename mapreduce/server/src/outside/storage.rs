//! Outside storage as the leader's planning uses it: through the nodes.

use std::time::Duration;

use chunkmill_mapreduce_protocol::outside::{
    Access, CredentialAnswer, NodeRequest, NodeResponse, OutsideError, OutsideStorage, StorageRequest, StorageResponse,
};
use chunkmill_mapreduce_state::ids::JobId;
use tokio::runtime::Handle;

use super::holders::KeyHolders;
use super::keyring::Keyring;
use super::nodes::Nodes;

/// A job has done much work by the time that it is published, so it waits longer than a client, and tries more nodes.
const JOB_PATIENCE: Duration = Duration::from_secs(5 * 60);
const JOB_TRIES: usize = 3;
const STOP_WAIT: Duration = Duration::from_secs(10);
const CREDENTIALS_POLL: Duration = Duration::from_millis(200);

pub struct NodeStorage {
    nodes: Nodes,
    access: Access,
    holders: KeyHolders,
    /// Present for a job that has been admitted, whose credentials are in the keyring.
    job: Option<(JobId, Keyring)>,
    runtime: Handle,
}

impl NodeStorage {
    pub fn new(nodes: Nodes, access: Access, holders: KeyHolders, job: Option<(JobId, Keyring)>) -> Self {
        Self { nodes, access, holders, job, runtime: Handle::current() }
    }

    async fn access(&self) -> Result<Access, OutsideError> {
        let Some((job, keyring)) = self.job.as_ref().filter(|_| self.access.options.needs_credentials()) else {
            return Ok(self.access.clone());
        };
        loop {
            match keyring.find(&self.nodes, *job).await {
                CredentialAnswer::Known(found, _) => {
                    return Ok(Access { credentials: Some(found), ..self.access.clone() });
                }
                CredentialAnswer::Lost | CredentialAnswer::Ended => return Err(OutsideError::CredentialsLost),
                CredentialAnswer::Awaited => {}
            }
            if tokio::time::timeout(CREDENTIALS_POLL, self.nodes.leading.deposed()).await.is_ok() {
                return Err(OutsideError::LeaderChanged);
            }
        }
    }
}

impl OutsideStorage for NodeStorage {
    fn ask(&self, request: StorageRequest) -> Result<StorageResponse, OutsideError> {
        let (patience, mut tries) =
            if self.job.is_some() { (JOB_PATIENCE, 1..JOB_TRIES) } else { (Duration::ZERO, 0..0) };
        self.runtime.block_on(async {
            let request = NodeRequest::Storage(self.access().await?, request);
            let holders = self.access.options.needs_credentials().then_some(&self.holders);
            loop {
                match self.nodes.ask_any(&request, holders, patience).await {
                    Ok(NodeResponse::Storage(response)) => return Ok(response),
                    Ok(_) => return Err(OutsideError::unexpected()),
                    Err(OutsideError::Unavailable(_)) if tries.next().is_some() => {}
                    Err(error) => return Err(error),
                }
            }
        })
    }

    fn stop_attempts(&self, job: JobId) {
        self.runtime.block_on(self.nodes.ask_each(&self.nodes.live(), &NodeRequest::StopAttempts(job), STOP_WAIT));
    }
}
