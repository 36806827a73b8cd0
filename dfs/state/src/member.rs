//! The members of a cluster, and what its users may read and write.

use alloc::string::String;
use alloc::vec::Vec;

use chunkmill_state::identity::Role;
use serde::{Deserialize, Serialize};

use crate::{DfsPath, Refusal};

/// One holder of a certificate, as the masters know it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub role: Role,
    /// Empty for all but users.
    pub grants: Grants,
    /// Final: the name is never given out again, so no certificate that carries it comes back to life.
    pub revoked: bool,
}

/// Paths that a user may use, each with all that lies under it. What may be written may also be read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grants {
    pub read: Vec<DfsPath>,
    pub write: Vec<DfsPath>,
}

impl Member {
    pub const MAX_NAME_BYTES: usize = 64;

    pub fn new(name: impl Into<String>, role: Role, grants: Grants) -> Self {
        Self { name: name.into(), role, grants, revoked: false }
    }

    /// Masters count too, since they hold the authority's key.
    pub fn is_admin(&self) -> bool {
        matches!(self.role, Role::Admin | Role::Master)
    }

    /// Whether a name is fit for certificates, commands and logs. Each version of Unicode adds letters, so the leader
    /// must log no name that it refuses: a later build might take it.
    pub fn check_name(name: &str) -> Result<(), Refusal> {
        let is_plain = name.chars().all(|letter| letter.is_alphanumeric() || ".-_@".contains(letter));
        if is_plain && name.starts_with(char::is_alphanumeric) && name.len() <= Self::MAX_NAME_BYTES {
            Ok(())
        } else {
            Err(Refusal::BadMemberName(crate::path::opening(name)))
        }
    }
}

impl Grants {
    pub const MAX_PREFIXES: usize = 256;

    /// Whether a member of this role can have these grants.
    pub fn check(&self, role: Role) -> Result<(), Refusal> {
        match self.read.len() + self.write.len() {
            1.. if role != Role::User => Err(Refusal::GrantsAreForUsers),
            count if count > Self::MAX_PREFIXES => Err(Refusal::TooManyGrants),
            _ => Ok(()),
        }
    }

    pub fn may_read(&self, path: &DfsPath) -> bool {
        self.prefixes().any(|prefix| path.starts_with(prefix))
    }

    pub fn may_write(&self, path: &DfsPath) -> bool {
        self.write.iter().any(|prefix| path.starts_with(prefix))
    }

    /// All that may be read.
    pub fn prefixes(&self) -> impl Iterator<Item = &DfsPath> {
        self.read.iter().chain(&self.write)
    }

    /// As [`Self::prefixes`], in order and without those that lie in others.
    pub(crate) fn outermost(&self) -> Vec<&DfsPath> {
        let is_inner = |path: &DfsPath| self.prefixes().any(|other| other != path && path.starts_with(other));
        let outermost: alloc::collections::BTreeSet<_> = self.prefixes().filter(|path| !is_inner(path)).collect();
        outermost.into_iter().collect()
    }
}
