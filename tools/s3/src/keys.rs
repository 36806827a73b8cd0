//! Issues access keys, and looks them up.

use chunkmill_dfs::Error;
use chunkmill_dfs_client::ConnectionExt;
use chunkmill_dfs_client::Objects;
use chunkmill_dfs_state::s3::{ObjectChange, SecretAccessKey};
use data_encoding::BASE32_NOPAD;
use serde::Serialize;

/// Why no key has been issued.
#[derive(Debug, thiserror::Error)]
pub enum IssueError {
    #[error("cannot make a key: the system gives no random numbers")]
    NoRandomness,
    #[error(transparent)]
    Cluster(#[from] Error),
}

/// What an S3 client signs its requests with.
#[derive(Serialize)]
pub struct KeyPair {
    pub access_key: String,
    pub secret_key: String,
}

/// Makes a key for `owner`, or for the client's own member.
///
/// Both halves have the lengths of Amazon's, and only letters and digits, so that they need no quoting anywhere.
pub async fn issue(objects: &Objects, owner: Option<String>) -> Result<KeyPair, IssueError> {
    let mut random = [0; 40];
    let source = rustls::crypto::aws_lc_rs::default_provider().secure_random;
    source.fill(&mut random).map_err(|_| IssueError::NoRandomness)?;
    let letters = BASE32_NOPAD.encode(&random);
    let (id, secret) = (format!("CM{}", &letters[..18]), letters[18..58].to_ascii_lowercase());
    objects
        .change(ObjectChange::AddAccessKey { id: id.clone(), secret: SecretAccessKey(secret.clone()), owner })
        .await?;
    Ok(KeyPair { access_key: id, secret_key: secret })
}

/// The id of the newest key that the client's own member has.
pub async fn latest_own(objects: &Objects) -> Result<Option<String>, Error> {
    let own_name = &objects.0.masters().endpoint().identity().name;
    let own = objects.access_keys().await?.into_iter().filter(|key| key.owner == *own_name);
    Ok(own.max_by_key(|key| key.created).map(|key| key.id))
}

/// Fetches the secret of a key that exists.
pub async fn look_up(objects: &Objects, id: String) -> Result<KeyPair, Error> {
    Ok(KeyPair { secret_key: objects.secret(&id).await?.1.0, access_key: id })
}
