//! Reads `authority.crt`: the certificate of the present authority, followed by those of its predecessors.

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::ClusterId;

pub(super) fn certificates(pem: &str) -> impl Iterator<Item = CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).map_while(Result::ok)
}

/// The ids of the authorities, from the present one back to the cluster's first.
pub(super) fn ids(pem: &str) -> impl Iterator<Item = ClusterId> {
    certificates(pem).map_while(|certificate| ClusterId::of_authority(&certificate))
}
