//! The cluster's certificate authority, which signs every member's name and role.

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};

use super::credentials::{AUTHORITY_FILE, BACKDATED_BY};
use super::key::SubjectKey;
use super::{
    ClusterId, Credentials, Identity, IdentityError, NewKey, PublicKey, Role, SERVER_NAME, StoredAuthority,
    authority_chain, read, write,
};

const KEY_FILE: &str = "authority.key";
/// How long a certificate lasts, unless a master is configured otherwise.
pub const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(365 * 86_400);

/// The certificate authority's certificate and private key. Whoever has them can impersonate any member.
#[derive(Clone)]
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

    /// Makes a successor to the authority that this member trusts, for when that authority's key is lost.
    pub fn succeeding(member: &Credentials) -> Result<Self, IdentityError> {
        let Self { certificate_pem, key_pem, .. } = Self::generate()?;
        Ok(Self { cluster: member.cluster_id(), certificate_pem: certificate_pem + member.authority_pem(), key_pem })
    }

    pub fn cluster_id(&self) -> ClusterId {
        self.cluster
    }

    /// The authority's certificate in PEM, followed by those of its predecessors.
    pub fn certificate(&self) -> &str {
        &self.certificate_pem
    }

    /// Makes a key and a certificate for a member on this machine.
    pub fn issue(&self, name: &str, role: Role) -> Result<Credentials, IdentityError> {
        let key = NewKey::generate()?;
        let expires = SystemTime::now() + CERTIFICATE_LIFETIME;
        let certificate = self.sign(&Identity { name: name.to_owned(), role }, key.public(), expires)?;
        key.certified(self.certificate_pem.clone(), certificate)
    }

    /// [`Self::sign_for`], valid from now by this machine's clock until `expires`.
    pub fn sign(&self, identity: &Identity, key: PublicKey, expires: SystemTime) -> Result<String, IdentityError> {
        self.sign_for(identity, key, SystemTime::now()..expires)
    }

    /// Makes a certificate, in PEM. Only masters and nodes get one with which they can serve.
    pub fn sign_for(
        &self,
        identity: &Identity,
        key: PublicKey,
        life: Range<SystemTime>,
    ) -> Result<String, IdentityError> {
        let issuer = Issuer::from_ca_cert_pem(&self.certificate_pem, KeyPair::from_pem(&self.key_pem)?)?;
        let mut params = CertificateParams::new([SERVER_NAME.to_owned()])?;
        params.serial_number = Some(crate::random().into());
        params.not_before = (life.start - BACKDATED_BY).into();
        params.not_after = life.end.into();
        params.distinguished_name.push(DnType::CommonName, identity.name.as_str());
        params.distinguished_name.push(DnType::OrganizationalUnitName, identity.role.as_str());
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        if matches!(identity.role, Role::Master | Role::Node) {
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        Ok(params.signed_by(&SubjectKey(key), &issuer)?.pem())
    }

    /// Gives a member on this machine a new certificate, and saves it in the member's folder.
    pub fn renew(&self, credentials: &Credentials, folder: &Path, lifetime: Duration) -> Result<(), IdentityError> {
        let expires = SystemTime::now() + lifetime;
        credentials.renew(self.sign(credentials.identity(), credentials.public_key(), expires)?, folder)
    }

    /// Renews a running master's own certificate, if that is due and would move its expiry by more than a little.
    ///
    /// The master's next start checks its clock against the date of issue, so that is set to the earliest plausible
    /// date.
    pub fn renew_own(&self, master: &Credentials, folder: &Path, lifetime: Duration) -> Result<(), IdentityError> {
        let date = master.date();
        let life = date.earliest().max(master.certified_date()).min(date.latest())..date.latest() + lifetime;
        let change = life.end.duration_since(master.expires()).unwrap_or_else(|earlier| earlier.duration());
        if !master.renewal_due_in().is_zero() || change < lifetime / 20 {
            return Ok(());
        }
        master.renew(self.sign_for(master.identity(), master.public_key(), life)?, folder)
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
        let certificate_pem = read(folder, AUTHORITY_FILE)?;
        let cluster = authority_chain::ids(&certificate_pem).last().unwrap_or(ClusterId::of_key(key.public_key_raw()));
        Ok(Self { cluster, certificate_pem, key_pem })
    }
}

impl From<Authority> for StoredAuthority {
    fn from(Authority { cluster, certificate_pem, key_pem }: Authority) -> Self {
        Self { cluster: cluster.0, certificate_pem, key_pem }
    }
}

impl From<&StoredAuthority> for Authority {
    fn from(stored: &StoredAuthority) -> Self {
        let StoredAuthority { cluster, certificate_pem, key_pem } = stored.clone();
        Self { cluster: ClusterId(cluster), certificate_pem, key_pem }
    }
}

impl std::fmt::Debug for Authority {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the authority of cluster {}", self.cluster)
    }
}
