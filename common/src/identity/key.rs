//! A member's private key, which is made where it is used. Only its public half is ever sent.

use std::path::Path;

use rcgen::{KeyPair, PublicKeyData, SignatureAlgorithm};

use super::{Credentials, IdentityError, PublicKey, read, write};

const PENDING_FILE: &str = "pending.key";

/// The public key that a certificate is issued for.
pub(super) struct SubjectKey(pub PublicKey);

impl PublicKeyData for SubjectKey {
    fn der_bytes(&self) -> &[u8] {
        &self.0.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ED25519
    }
}

/// A key that has no certificate yet.
pub struct NewKey {
    pem: String,
    public: PublicKey,
}

impl NewKey {
    pub fn generate() -> Result<Self, IdentityError> {
        let pair = KeyPair::generate_for(&rcgen::PKCS_ED25519)?;
        Ok(Self::of(&pair).expect("an Ed25519 public key has 32 bytes"))
    }

    fn of(pair: &KeyPair) -> Option<Self> {
        Some(Self { pem: pair.serialize_pem(), public: PublicKey(pair.public_key_raw().try_into().ok()?) })
    }

    /// Loads the folder's pending key, or makes one. A repeated join thus presents the same key, and does not count as
    /// a second use of its invitation.
    pub fn pending_in(folder: &Path) -> Result<Self, IdentityError> {
        let saved = read(folder, PENDING_FILE).ok().and_then(|pem| Self::of(&KeyPair::from_pem(&pem).ok()?));
        saved.map_or_else(|| Self::generate().and_then(|key| write(folder, PENDING_FILE, &key.pem).map(|()| key)), Ok)
    }

    pub fn clear_pending_in(folder: &Path) -> Result<(), IdentityError> {
        let path = folder.join(PENDING_FILE);
        std::fs::remove_file(&path).map_err(IdentityError::io(&path))
    }

    pub fn public(&self) -> PublicKey {
        self.public
    }

    /// Pairs the key with the certificate that an authority has signed for it. Both certificates are PEM.
    pub fn certified(self, authority: String, certificate: String) -> Result<Credentials, IdentityError> {
        Credentials::from_pem(authority, certificate, self.pem).map_err(IdentityError::Certificate)
    }
}
