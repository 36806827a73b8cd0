//! Certificate pinning: how a caller that has only a join token verifies a master.
//!
//! The master sends the authority's certificate after its own, and the token holds a digest of the authority's key.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::transport::crypto;
use super::verifiers::time_to_check;
use crate::identity::{ClusterId, Credentials, Identity, Role};

#[derive(Debug)]
pub(super) struct WithAuthority(pub Credentials);

impl ResolvesServerCert for WithAuthority {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let mut certified = CertifiedKey::clone(&self.0.certified());
        certified.cert.push(self.0.authority());
        Some(Arc::new(certified))
    }
}

/// Trusts only the masters of one cluster. Nodes have server certificates too, but must not see an invitation's secret.
#[derive(Debug)]
pub(super) struct PinnedMaster(pub ClusterId);

impl ServerCertVerifier for PinnedMaster {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let authority = others.iter().find(|other| ClusterId::of_authority(other) == Some(self.0));
        let mut roots = RootCertStore::empty();
        roots.add(authority.ok_or(CertificateError::UnknownIssuer)?.clone())?;
        // Expiry is not checked: a new member has nothing to check its clock against. Nor would it add safety, since a
        // master's key is stored beside the authority's.
        let now = time_to_check(own, std::time::UNIX_EPOCH)?;
        let algorithms = crypto().signature_verification_algorithms.all;
        verify_server_cert_signed_by_trust_anchor(&ParsedCertificate::try_from(own)?, &roots, &[], now, algorithms)?;
        match crate::identity::identity_in(own) {
            Some(Identity { role: Role::Master, .. }) => Ok(ServerCertVerified::assertion()),
            _ => Err(CertificateError::InvalidPurpose.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(rustls::PeerIncompatible::Tls13RequiredForQuic.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = crypto().signature_verification_algorithms;
        rustls::crypto::verify_tls13_signature(message, certificate, signed, &algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }
}
