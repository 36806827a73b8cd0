//! Replaces a certificate authority whose key is lost.
//!
//! The new authority's certificate is followed by those of its predecessors, in `authority.crt` and on the masters.
//! Connections trust only the first. The last gives the cluster its id, so existing disks and backups stay valid.

use std::sync::Arc;
use std::time::SystemTime;

use rustls::pki_types::UnixTime;
use rustls::server::WebPkiClientVerifier;
use rustls::{CertificateError, RootCertStore};

use super::authority_chain::{certificates, ids};
use super::{Authority, ClusterId, Identity, PublicKey, identity_in, validity_of};

/// Why a certificate does not show its holder to be a member.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum NotRecognised {
    #[error("its certificate is not of the token's cluster; name another folder with --dir")]
    Foreign,
    #[error(
        "its certificate has expired; get a token of its own from an administrator, for \"chunkmill join --force\""
    )]
    Expired,
}

impl Authority {
    /// Whether this authority has that id, or is a successor of the one that has.
    pub fn is_or_succeeds(&self, authority: ClusterId) -> bool {
        ids(self.certificate()).any(|id| id == authority)
    }

    /// Returns the identity and key in an unexpired certificate from this authority or a predecessor. Certificates are
    /// public, so the result may be used only to issue a new certificate for the same key.
    pub fn recognise(&self, certificate_der: &[u8], date: SystemTime) -> Result<(Identity, PublicKey), NotRecognised> {
        // The certificate's start date is not checked, since the signer's clock may have been ahead.
        let date = date.max(validity_of(certificate_der).ok_or(NotRecognised::Foreign)?.start);
        let date = UnixTime::since_unix_epoch(date.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(self.certificate()));
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider).build();
        let verifier = verifier.map_err(|_| NotRecognised::Foreign)?;
        verifier.verify_client_cert(&certificate_der.into(), &[], date).map_err(|error| match error {
            rustls::Error::InvalidCertificate(CertificateError::Expired | CertificateError::ExpiredContext { .. }) => {
                NotRecognised::Expired
            }
            _ => NotRecognised::Foreign,
        })?;
        let read = || {
            let (_, parsed) = x509_parser::parse_x509_certificate(certificate_der).ok()?;
            let key = PublicKey(parsed.public_key().subject_public_key.data.as_ref().try_into().ok()?);
            Some((identity_in(certificate_der)?, key))
        };
        read().ok_or(NotRecognised::Foreign)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::identity::{NewKey, Role};

    #[test]
    fn a_successor_keeps_the_clusters_id_and_recognises_the_members_of_all_before_it() {
        let first = Authority::generate().unwrap();
        let ada = first.issue("ada", Role::User).unwrap();
        let second = Authority::succeeding(&ada).unwrap();
        let elm = second.issue("elm", Role::Node).unwrap();
        let third = Authority::succeeding(&elm).unwrap();
        assert_eq!([elm.cluster_id(), third.cluster_id()], [first.cluster_id(); 2]);
        assert!(third.is_or_succeeds(ada.authority_id()) && !first.is_or_succeeds(elm.authority_id()));
        for member in [&ada, &elm] {
            assert_eq!(
                third.recognise(&member.certificate(), SystemTime::now()),
                Ok((member.identity().clone(), member.public_key()))
            );
        }
        assert_eq!(first.recognise(&elm.certificate(), SystemTime::now()), Err(NotRecognised::Foreign));
    }

    #[test]
    fn a_foreign_changed_or_expired_certificate_is_not_recognised() {
        let first = Authority::generate().unwrap();
        let ada = first.issue("ada", Role::User).unwrap();
        let second = Authority::succeeding(&ada).unwrap();
        let namesake = Authority::generate().unwrap().issue("ada", Role::User).unwrap();
        let mut changed = ada.certificate();
        let name = changed.windows(3).rposition(|bytes| bytes == b"ada").unwrap();
        changed[name] = b'i';
        for certificate in [namesake.certificate(), changed, Vec::new()] {
            assert_eq!(second.recognise(&certificate, SystemTime::now()), Err(NotRecognised::Foreign));
        }
        let key = NewKey::generate().unwrap();
        let expired = first.sign(ada.identity(), key.public(), SystemTime::now() - Duration::from_secs(60)).unwrap();
        let expired = key.certified(first.certificate().to_owned(), expired).unwrap();
        assert_eq!(second.recognise(&expired.certificate(), SystemTime::now()), Err(NotRecognised::Expired));
    }
}
