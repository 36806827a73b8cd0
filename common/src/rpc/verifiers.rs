//! Checks of a peer's certificate that do not rely on this machine's clock alone.
//!
//! A certificate's start date is never checked, since the signer's clock may have been ahead.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

use crate::identity::{Credentials, validity_of};

/// A time at which a certificate is valid, unless it ended before `earliest`.
pub(super) fn time_to_check(certificate: &[u8], earliest: SystemTime) -> Result<UnixTime, Error> {
    let time = validity_of(certificate).ok_or(CertificateError::BadEncoding)?.start.max(earliest);
    Ok(UnixTime::since_unix_epoch(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or(Duration::ZERO)))
}

/// Implements the methods that both verifiers delegate to rustls.
macro_rules! delegate_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.0.verify_tls12_signature(message, certificate, signed)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.0.verify_tls13_signature(message, certificate, signed)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.0.supported_verify_schemes()
        }
    };
}

/// Verifies a server's certificate at the caller's [`Credentials::date`].
#[derive(Debug)]
pub(super) struct Servers(pub Arc<dyn ServerCertVerifier>, pub Credentials);

impl ServerCertVerifier for Servers {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        status: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.0.verify_server_cert(own, others, name, status, time_to_check(own, self.1.date().earliest())?)
    }

    delegate_signatures!();
}

/// Verifies a caller's certificate except for its expiry. That is checked with the first request, which carries the
/// caller's clock and can be refused with a reason.
#[derive(Debug)]
pub(super) struct Callers(pub Arc<dyn ClientCertVerifier>);

impl ClientCertVerifier for Callers {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.0.verify_client_cert(own, others, time_to_check(own, SystemTime::UNIX_EPOCH)?)
    }

    delegate_signatures!();
}
