//! What a job or a command may reach outside the cluster, and with which credentials.

use std::collections::BTreeSet;
use std::fmt;

use chunkmill_mapreduce_state::{FILE_SCHEME, JobPlan};
use serde::{Deserialize, Serialize};

use super::location::normalise_endpoint;
use super::storage::OutsideError;

/// The part that is no secret. The log holds it with the job's options.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OutsideOptions {
    pub s3: Option<S3Endpoint>,
    /// The only folders that may be used, as absolute paths. The leader sets this, unless an administrator asks.
    pub folders: Option<Vec<String>>,
    /// The endpoint is a gateway of this cluster, so each object is a DFS file too. The leader sets this.
    pub is_own_gateway: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct S3Endpoint {
    pub url: String,
    pub region: String,
    /// The certificates to trust in place of the system's, as PEM.
    pub ca_bundle: Option<String>,
    /// Requests are not signed, as for a public bucket.
    pub is_anonymous: bool,
}

/// A submitter's keys. They travel only under TLS, and are kept only in memory.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credentials {
    pub key_id: String,
    pub secret_key: String,
    pub session_token: Option<String>,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credentials(..)")
    }
}

/// A job's credentials, encrypted with a key that only masters have.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EncryptedCredentials(pub Vec<u8>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Access {
    pub options: OutsideOptions,
    pub credentials: Option<Credentials>,
}

impl OutsideOptions {
    /// Those of an admitted job. The rest of its spec, which may be long, is only skipped.
    pub fn of(plan: &JobPlan) -> Option<Self> {
        #[derive(Deserialize)]
        struct Spec {
            options: Options,
        }
        #[derive(Deserialize)]
        struct Options {
            outside: Option<OutsideOptions>,
        }
        serde_json::from_str::<Spec>(&plan.spec).ok()?.options.outside
    }

    pub fn needs_credentials(&self) -> bool {
        self.s3.as_ref().is_some_and(|s3| !s3.is_anonymous)
    }

    /// Limits a user to the administrator's list.
    pub fn restrict(&mut self, allowed: &BTreeSet<String>) -> Result<(), OutsideError> {
        self.folders = Some(allowed.iter().filter_map(|it| it.strip_prefix(FILE_SCHEME)).map(str::to_owned).collect());
        let Some(s3) = &mut self.s3 else { return Ok(()) };
        s3.url = normalise_endpoint(&s3.url).map_err(OutsideError::Refused)?;
        if allowed.contains(&s3.url) { Ok(()) } else { Err(OutsideError::NotAllowed(s3.url.clone())) }
    }
}
