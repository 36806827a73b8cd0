//! Members' identities. A cluster is defined by its certificate authority, and each member's certificate carries a name
//! and a role.

mod authority;
mod authority_chain;
mod clock;
mod credentials;
mod folder;
mod key;
mod label;
mod succession;
mod token;

use std::fmt;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

pub use authority::{Authority, CERTIFICATE_LIFETIME};
pub use chunkmill_state::identity::{Identity, PublicKey, Role, SecretDigest, StoredAuthority};
pub use clock::Date;
pub use credentials::Credentials;
pub use folder::{ClusterFolder, MasterAddress};
pub use key::NewKey;
pub use succession::NotRecognised;
pub use token::{InvitationSecret, JoinToken, TokenError};

/// The host name in every daemon's certificate. Peers are told apart by [`Identity`], so addresses may change freely.
pub(crate) const SERVER_NAME: &str = "member.chunkmill.invalid";

/// The start of the SHA-256 of an authority's public key. A cluster's id is that of its first authority.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ClusterId([u8; 16]);

impl ClusterId {
    fn of_key(public_key: &[u8]) -> Self {
        let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, public_key);
        Self(std::array::from_fn(|index| digest.as_ref()[index]))
    }

    pub(crate) fn of_authority(certificate_der: &[u8]) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate_der).ok()?;
        Some(Self::of_key(&parsed.public_key().subject_public_key.data))
    }
}

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

/// Reads the common name and the organisational unit of a certificate. It verifies nothing.
pub(crate) fn identity_in(der: &[u8]) -> Option<Identity> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
    let name = certificate.subject().iter_common_name().next()?.as_str().ok()?;
    let unit = certificate.subject().iter_organizational_unit().next()?.as_str().ok()?;
    let role = *Role::ALL.iter().find(|role| role.as_str() == unit)?;
    Some(Identity { name: name.to_owned(), role })
}

/// Reads when a certificate starts and ends. It verifies nothing.
pub(crate) fn validity_of(der: &[u8]) -> Option<Range<SystemTime>> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
    let time = |unix_s: i64| SystemTime::UNIX_EPOCH + Duration::from_secs(unix_s.try_into().unwrap_or(0));
    Some(time(certificate.validity().not_before.timestamp())..time(certificate.validity().not_after.timestamp()))
}

/// Why credentials could not be made, read or saved, or do not fit a folder.
#[derive(Debug, thiserror::Error)]
pub enum IdentityError {
    #[error("there is no cluster in {}; start one with \"chunkmill local up\", join one, or name another with --cluster", .0.display())]
    NoCluster(PathBuf),
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: std::io::Error },
    #[error("cannot use {}: {reason}", path.display())]
    Invalid { path: PathBuf, reason: String },
    #[error("cannot make a certificate: {0}")]
    Certificate(String),
    #[error(
        "{} holds data of cluster {found}, and these credentials are of cluster {cluster}; choose another folder",
        folder.display()
    )]
    OtherCluster { folder: PathBuf, found: ClusterId, cluster: ClusterId },
}

impl IdentityError {
    fn io(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }
}

impl From<rcgen::Error> for IdentityError {
    fn from(error: rcgen::Error) -> Self {
        Self::Certificate(error.to_string())
    }
}

fn read(folder: &Path, name: &str) -> Result<String, IdentityError> {
    let path = folder.join(name);
    std::fs::read_to_string(&path).map_err(IdentityError::io(&path))
}

fn write(folder: &Path, name: &str, text: &str) -> Result<(), IdentityError> {
    let path = folder.join(name);
    crate::durable::create_folder(folder).map_err(IdentityError::io(folder))?;
    crate::durable::write_atomically(&crate::durable::RealDisk, &path, text.as_bytes())
        .map_err(IdentityError::io(&path))
}

/// Like [`write`], for a file that several commands may replace at once. It keeps its owner when root does so.
fn replace(folder: &Path, name: &str, text: &str) -> Result<(), IdentityError> {
    let path = folder.join(name);
    let steps = || {
        let (old, mut draft) = (path.metadata()?, tempfile::NamedTempFile::new_in(folder)?);
        if draft.as_file().metadata()?.uid() != old.uid() {
            std::os::unix::fs::fchown(&draft, Some(old.uid()), Some(old.gid()))?;
        }
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(&path)?;
        std::fs::File::open(folder)?.sync_all()
    };
    steps().map_err(IdentityError::io(&path))
}
