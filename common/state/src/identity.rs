//! The identity types that the replicated state stores: roles, names, keys and the certificate authority.

use alloc::string::String;
use core::fmt;

use serde::{Deserialize, Serialize};

/// A member's role in the cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    Master,
    Node,
    Admin,
    User,
}

impl Role {
    pub const ALL: &'static [Self] = &[Self::Master, Self::Node, Self::Admin, Self::User];

    /// The word for this role in certificates and messages.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Master => "master",
            Self::Node => "node",
            Self::Admin => "admin",
            Self::User => "user",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// A member's name and role, as the authority signed them.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub name: String,
    pub role: Role,
}

/// An Ed25519 public key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PublicKey(pub [u8; 32]);

/// The SHA-256 of an invitation's secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SecretDigest(pub [u8; 32]);

/// The certificate authority, as the masters keep it.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredAuthority {
    pub cluster: [u8; 16],
    pub certificate_pem: String,
    pub key_pem: String,
}
