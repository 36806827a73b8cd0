//! One member's key and certificate, and the authority's certificate, by which it verifies the other members.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use rustls::client::ResolvesClientCert;
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::{CertifiedKey, SigningKey};

use super::clock::{Clock, Date, Now};
use super::{ClusterId, Identity, IdentityError, PublicKey, Role, authority_chain, read, replace, validity_of, write};
use crate::task::lock;

/// A certificate's validity starts this long before it was issued. Members work out its date of issue from that.
pub(super) const BACKDATED_BY: Duration = Duration::from_secs(86_400);
pub(super) const AUTHORITY_FILE: &str = "authority.crt";
const CERTIFICATE_FILE: &str = "member.crt";
const KEY_FILE: &str = "member.key";
/// A certificate is renewed early, so that its holder can be offline for most of its lifetime.
const RENEWALS_PER_LIFETIME: u32 = 10;

/// A member's certificate and private key, and the authority's certificate. A renewal takes effect in all clones, and
/// in the endpoints that were made from them.
#[derive(Clone)]
pub struct Credentials(Arc<Parts>);

struct Parts {
    cluster: ClusterId,
    authority_id: ClusterId,
    identity: Identity,
    authority: CertificateDer<'static>,
    authority_pem: String,
    key: PrivateKeyDer<'static>,
    key_pem: String,
    certificate: Mutex<Certificate>,
    clock: Mutex<Clock>,
}

struct Certificate {
    pem: String,
    certified: Arc<CertifiedKey>,
    public_key: PublicKey,
    issued: SystemTime,
    expires: SystemTime,
}

impl Certificate {
    fn parse(pem: String, key: Arc<dyn SigningKey>) -> Option<(Identity, Self)> {
        let der = CertificateDer::from_pem_slice(pem.as_bytes()).ok()?;
        let (_, parsed) = x509_parser::parse_x509_certificate(&der).ok()?;
        let validity = validity_of(&der)?;
        let certificate = Self {
            public_key: PublicKey(parsed.public_key().subject_public_key.data.as_ref().try_into().ok()?),
            issued: validity.start + BACKDATED_BY,
            expires: validity.end,
            certified: Arc::new(CertifiedKey::new(vec![der.clone()], key)),
            pem,
        };
        certificate.certified.keys_match().ok()?;
        Some((crate::identity::identity_in(&der)?, certificate))
    }

    fn due(&self) -> SystemTime {
        self.issued + self.expires.duration_since(self.issued).unwrap_or_default() / RENEWALS_PER_LIFETIME
    }
}

impl Credentials {
    pub(super) fn from_pem(authority_pem: String, certificate_pem: String, key_pem: String) -> Result<Self, String> {
        let damaged = |name: &str| format!("{name} is damaged; put back a copy, or join the cluster again");
        let authority =
            CertificateDer::from_pem_slice(authority_pem.as_bytes()).map_err(|_| damaged(AUTHORITY_FILE))?;
        let authority_id = ClusterId::of_authority(&authority).ok_or_else(|| damaged(AUTHORITY_FILE))?;
        let cluster = authority_chain::ids(&authority_pem).last().unwrap_or(authority_id);
        let key = PrivateKeyDer::from_pem_slice(key_pem.as_bytes()).map_err(|_| damaged(KEY_FILE))?;
        let signer = any_supported_type(&key).map_err(|_| damaged(KEY_FILE))?;
        let (identity, certificate) =
            Certificate::parse(certificate_pem, signer).ok_or_else(|| damaged(CERTIFICATE_FILE))?;
        let clock = Clock::new(Now::read(), identity.role == Role::Master, certificate.issued, certificate.due());
        let (certificate, clock) = (Mutex::new(certificate), Mutex::new(clock));
        Ok(Self(Arc::new(Parts {
            cluster,
            authority_id,
            identity,
            authority,
            authority_pem,
            key,
            key_pem,
            certificate,
            clock,
        })))
    }

    pub(super) fn load(folder: &Path) -> Result<Self, IdentityError> {
        Self::from_pem(read(folder, AUTHORITY_FILE)?, read(folder, CERTIFICATE_FILE)?, read(folder, KEY_FILE)?)
            .map_err(|reason| IdentityError::Invalid { path: folder.to_owned(), reason })
    }

    pub(super) fn save(&self, folder: &Path) -> Result<(), IdentityError> {
        let certificate = lock(&self.0.certificate).pem.clone();
        write(folder, AUTHORITY_FILE, &self.0.authority_pem)?;
        write(folder, CERTIFICATE_FILE, &certificate)?;
        write(folder, KEY_FILE, &self.0.key_pem)
    }

    /// Starts using a newer certificate for the same key, and then saves it. The key stays, so only one file changes.
    pub fn renew(&self, pem: String, folder: &Path) -> Result<(), IdentityError> {
        let parsed = Certificate::parse(pem.clone(), self.certified().key.clone());
        let (_, certificate) = parsed
            .filter(|(identity, _)| identity == self.identity())
            .ok_or_else(|| IdentityError::Certificate("the renewed one is for another name or key".to_owned()))?;
        lock(&self.0.clock).renewed(Now::read(), certificate.issued);
        *lock(&self.0.certificate) = certificate;
        replace(folder, CERTIFICATE_FILE, &pem)
    }

    pub fn identity(&self) -> &Identity {
        &self.0.identity
    }

    pub fn cluster_id(&self) -> ClusterId {
        self.0.cluster
    }

    /// The id of the authority that this member trusts. It equals the cluster's id, unless the authority was replaced.
    pub fn authority_id(&self) -> ClusterId {
        self.0.authority_id
    }

    /// The member's certificate, in DER.
    pub fn certificate(&self) -> Vec<u8> {
        self.certified().cert[0].to_vec()
    }

    /// Credentials for the same key, with a certificate from another authority. Both certificates are PEM.
    pub fn recertified(&self, authority: String, certificate: String) -> Result<Self, IdentityError> {
        Self::from_pem(authority, certificate, self.0.key_pem.clone()).map_err(IdentityError::Certificate)
    }

    pub(super) fn authority_pem(&self) -> &str {
        &self.0.authority_pem
    }

    pub fn public_key(&self) -> PublicKey {
        lock(&self.0.certificate).public_key
    }

    pub fn expires(&self) -> SystemTime {
        lock(&self.0.certificate).expires
    }

    /// The time until the certificate should be renewed, or zero if that is due.
    pub fn renewal_due_in(&self) -> Duration {
        let due = lock(&self.0.certificate).due();
        due.duration_since(self.date().latest()).unwrap_or_default()
    }

    /// The date by which this member signs and checks certificates.
    pub fn date(&self) -> Date {
        lock(&self.0.clock).date(Now::read())
    }

    /// This machine's clock, which goes into the masters' estimate of the date.
    pub(crate) fn own_clock(&self) -> Date {
        lock(&self.0.clock).own(Now::read())
    }

    /// The date that this member's own certificate implies.
    pub(crate) fn certified_date(&self) -> SystemTime {
        lock(&self.0.clock).certified(Now::read())
    }

    /// On a master, counts a caller's clock towards the date if the caller is another daemon. A master calls itself
    /// too, and its own clock must not count twice.
    pub(crate) fn hear_clock(&self, caller: &Identity, clock: Date) {
        if matches!(caller.role, Role::Master | Role::Node) && caller.name != self.identity().name {
            lock(&self.0.clock).hear_daemon(Now::read(), &caller.name, clock);
        }
    }

    pub(crate) fn hear_leaders_date(&self, date: Date) {
        lock(&self.0.clock).hear_leader(Now::read(), date);
    }

    pub(crate) fn authority(&self) -> CertificateDer<'static> {
        self.0.authority.clone()
    }

    pub(crate) fn certified(&self) -> Arc<CertifiedKey> {
        lock(&self.0.certificate).certified.clone()
    }

    pub(crate) fn key(&self) -> PrivateKeyDer<'static> {
        self.0.key.clone_key()
    }
}

impl ResolvesClientCert for Credentials {
    fn resolve(&self, _: &[&[u8]], _: &[rustls::SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.certified())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

impl ResolvesServerCert for Credentials {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.certified())
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} of cluster {}", self.0.identity.role, self.0.identity.name, self.0.cluster)
    }
}
