//! The certificate and key with which a gateway serves HTTPS.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

/// A certificate chain and its private key.
pub struct Tls(pub(crate) TlsAcceptor);

/// Why a certificate or a key cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    /// There is no `source` if the file can be read but holds no certificate.
    #[error("cannot read a certificate in PEM from {}", path.display())]
    Certificate { path: PathBuf, source: Option<pem::Error> },
    #[error("cannot read a private key in PEM from {}", path.display())]
    PrivateKey { path: PathBuf, source: pem::Error },
    #[error("{} is not the key of the first certificate in {}", key.display(), chain.display())]
    Mismatch { chain: PathBuf, key: PathBuf, source: rustls::Error },
}

impl Tls {
    /// Reads two PEM files: the certificate followed by its chain, and the certificate's key.
    pub fn load(chain: &Path, key: &Path) -> Result<Self, TlsError> {
        let unreadable = |source| TlsError::Certificate { path: chain.into(), source };
        let certificates = CertificateDer::pem_file_iter(chain).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let certificates = certificates.map_err(|error| unreadable(Some(error)))?;
        if certificates.is_empty() {
            return Err(unreadable(None));
        }
        let private = PrivateKeyDer::from_pem_file(key);
        let private = private.map_err(|source| TlsError::PrivateKey { path: key.into(), source })?;
        let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .expect("the default provider supports the default versions")
            .with_no_client_auth()
            .with_single_cert(certificates, private)
            .map_err(|source| TlsError::Mismatch { chain: chain.into(), key: key.into(), source })?;
        Ok(Self(Arc::new(config).into()))
    }
}
