//! The S3 credentials of the jobs that a node works for. They are only in its memory, and only until their job is over.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chunkmill_common::rpc::Masters;
use chunkmill_common::task::lock;
use chunkmill_mapreduce_protocol::link::JobDescription;
use chunkmill_mapreduce_protocol::outside::{
    Access, CredentialAnswer, CredentialService, Credentials, EncryptedCredentials, OutsideError,
};
use chunkmill_mapreduce_state::ids::JobId;
use chunkmill_outside::{Connector, Storage};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::confinement::Confiner;
use crate::storage::outside::StorageSource;

const ASK_AGAIN_AFTER: Duration = Duration::from_millis(500);
/// How often the leader is asked whether a job is over.
const CHECK_EVERY: Duration = Duration::from_secs(5);

/// Clones share it.
#[derive(Clone)]
pub struct NodeCredentials {
    pub(super) connector: Connector,
    masters: Masters,
    kept: Arc<Mutex<HashMap<JobId, Kept>>>,
}

struct Kept {
    /// For the next leader. A node may keep these without working for the job.
    encrypted: EncryptedCredentials,
    usable: Option<Credentials>,
}

impl NodeCredentials {
    /// What `confiner` hides from tasks is out of every job's reach as `file://` too.
    pub fn new(masters: Masters, confiner: Arc<Confiner>) -> Self {
        Self { connector: Connector::hiding(move || confiner.hidden_paths()), masters, kept: Arc::default() }
    }

    pub(super) fn encrypted(&self, job: JobId) -> Option<EncryptedCredentials> {
        lock(&self.kept).get(&job).map(|kept| kept.encrypted.clone())
    }

    pub(super) fn keep(&self, job: JobId, encrypted: EncryptedCredentials, usable: Option<Credentials>) {
        let mut all = lock(&self.kept);
        let usable = usable.or_else(|| all.get(&job)?.usable.clone());
        if all.insert(job, Kept { encrypted, usable }).is_some() {
            return;
        }
        let Self { masters, kept, .. } = self.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(CHECK_EVERY).await;
                if matches!(masters.call::<CredentialService>(&job).await, Ok(CredentialAnswer::Ended)) {
                    break lock(&kept).remove(&job);
                }
            }
        });
    }

    async fn of(&self, job: JobId) -> Result<Credentials, OutsideError> {
        loop {
            if let Some(credentials) = lock(&self.kept).get(&job).and_then(|kept| kept.usable.clone()) {
                return Ok(credentials);
            }
            let unavailable =
                |cause: String| OutsideError::Unavailable(format!("cannot get the job's credentials: {cause}"));
            match self.masters.call::<CredentialService>(&job).await.map_err(|error| unavailable(error.to_string()))? {
                CredentialAnswer::Known(usable, encrypted) => self.keep(job, encrypted, Some(usable)),
                CredentialAnswer::Awaited => tokio::time::sleep(ASK_AGAIN_AFTER).await,
                CredentialAnswer::Lost => return Err(OutsideError::CredentialsLost),
                CredentialAnswer::Ended => return Err(unavailable("it has ended".to_owned())),
            }
        }
    }
}

impl StorageSource for NodeCredentials {
    fn open<'a>(&'a self, description: &'a JobDescription) -> BoxFuture<'a, Result<Storage, OutsideError>> {
        async move {
            let options = description.spec.options.outside.clone().ok_or_else(OutsideError::unexpected)?;
            let credentials = if options.needs_credentials() { Some(self.of(description.job).await?) } else { None };
            Ok(self.connector.open(Access { options, credentials }))
        }
        .boxed()
    }
}
