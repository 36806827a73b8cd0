//! The cluster's certificate authority, which signs every member's name and role.

use std::path::Path;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};

use super::credentials::AUTHORITY_FILE;
use super::{ClusterId, Credentials, IdentityError, Role, SERVER_NAME, read, write};

const KEY_FILE: &str = "authority.key";

/// The authority's certificate and private key. Whoever has it can become any member.
#[derive(Clone, Serialize, Deserialize)]
pub struct Authority {
    cluster: ClusterId,
    certificate_pem: String,
    key_pem: String,
}

impl Authority {
    /// Makes the authority of a new cluster.
    pub fn generate() -> Result<Self, IdentityError> {
        let key = KeyPair::generate_for(&rcgen::PKCS_ED25519)?;
        let cluster = ClusterId::of_key(key.public_key_raw());
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, format!("Chunkmill {cluster}"));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self { cluster, certificate_pem: params.self_signed(&key)?.pem(), key_pem: key.serialize_pem() })
    }

    pub fn cluster_id(&self) -> ClusterId {
        self.cluster
    }

    /// Makes a key and a certificate for a member. Only masters and nodes get one with which they can serve.
    pub fn issue(&self, name: &str, role: Role) -> Result<Credentials, IdentityError> {
        let issuer = Issuer::from_ca_cert_pem(&self.certificate_pem, KeyPair::from_pem(&self.key_pem)?)?;
        let key = KeyPair::generate_for(&rcgen::PKCS_ED25519)?;
        let mut params = CertificateParams::new([SERVER_NAME.to_owned()])?;
        params.distinguished_name.push(DnType::CommonName, name);
        params.distinguished_name.push(DnType::OrganizationalUnitName, role.as_str());
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        if matches!(role, Role::Master | Role::Node) {
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        let certificate = params.signed_by(&key, &issuer)?;
        Credentials::from_pem(self.certificate_pem.clone(), certificate.pem(), key.serialize_pem())
            .map_err(IdentityError::Certificate)
    }

    /// Writes `authority.crt` and `authority.key`, readable by this user alone.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<(), IdentityError> {
        write(folder.as_ref(), AUTHORITY_FILE, &self.certificate_pem)?;
        write(folder.as_ref(), KEY_FILE, &self.key_pem)
    }

    pub fn load(folder: impl AsRef<Path>) -> Result<Self, IdentityError> {
        let folder = folder.as_ref();
        let key_pem = read(folder, KEY_FILE)?;
        let key = KeyPair::from_pem(&key_pem)
            .map_err(|error| IdentityError::Invalid { path: folder.join(KEY_FILE), reason: error.to_string() })?;
        let cluster = ClusterId::of_key(key.public_key_raw());
        Ok(Self { cluster, certificate_pem: read(folder, AUTHORITY_FILE)?, key_pem })
    }
}
