//! One member's proof of who it is, with the authority by which it judges the others.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::{ClusterId, Identity, IdentityError, read, write};

pub(super) const AUTHORITY_FILE: &str = "authority.crt";
const CERTIFICATE_FILE: &str = "member.crt";
const KEY_FILE: &str = "member.key";

/// A member's certificate and private key, and its cluster's certificate.
#[derive(Clone)]
pub struct Credentials(Arc<Parts>);

struct Parts {
    cluster: ClusterId,
    identity: Identity,
    authority: CertificateDer<'static>,
    certificate: CertificateDer<'static>,
    key: PrivateKeyDer<'static>,
    files: [(&'static str, String); 3],
}

impl Credentials {
    pub(super) fn from_pem(authority_pem: String, certificate_pem: String, key_pem: String) -> Result<Self, String> {
        let damaged = |name: &str| format!("{name} is damaged; copy it again from where this folder came from");
        let authority =
            CertificateDer::from_pem_slice(authority_pem.as_bytes()).map_err(|_| damaged(AUTHORITY_FILE))?;
        let certificate =
            CertificateDer::from_pem_slice(certificate_pem.as_bytes()).map_err(|_| damaged(CERTIFICATE_FILE))?;
        let key = PrivateKeyDer::from_pem_slice(key_pem.as_bytes()).map_err(|_| damaged(KEY_FILE))?;
        let identity = Identity::in_certificate(&certificate).ok_or_else(|| damaged(CERTIFICATE_FILE))?;
        let (_, parsed) = x509_parser::parse_x509_certificate(&authority).map_err(|_| damaged(AUTHORITY_FILE))?;
        let cluster = ClusterId::of_key(&parsed.public_key().subject_public_key.data);
        let files = [(AUTHORITY_FILE, authority_pem), (CERTIFICATE_FILE, certificate_pem), (KEY_FILE, key_pem)];
        Ok(Self(Arc::new(Parts { cluster, identity, authority, certificate, key, files })))
    }

    pub(super) fn load(folder: &Path) -> Result<Self, IdentityError> {
        Self::from_pem(read(folder, AUTHORITY_FILE)?, read(folder, CERTIFICATE_FILE)?, read(folder, KEY_FILE)?)
            .map_err(|reason| IdentityError::Invalid { path: folder.to_owned(), reason })
    }

    pub(super) fn save(&self, folder: &Path) -> Result<(), IdentityError> {
        self.0.files.iter().try_for_each(|(name, text)| write(folder, name, text))
    }

    pub fn identity(&self) -> &Identity {
        &self.0.identity
    }

    pub fn cluster_id(&self) -> ClusterId {
        self.0.cluster
    }

    pub(crate) fn authority(&self) -> CertificateDer<'static> {
        self.0.authority.clone()
    }

    pub(crate) fn certificate(&self) -> CertificateDer<'static> {
        self.0.certificate.clone()
    }

    pub(crate) fn key(&self) -> PrivateKeyDer<'static> {
        self.0.key.clone_key()
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} of cluster {}", self.0.identity.role, self.0.identity.name, self.0.cluster)
    }
}
