//! The members of a cluster, and what its users may read and write.

use alloc::string::String;
use alloc::vec::Vec;

use chunkmill_state::identity::Role;
use serde::{Deserialize, Serialize};

use crate::DfsPath;

/// One holder of a certificate, as the masters know it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub role: Role,
    /// Empty unless the member is a user.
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
    pub(crate) const MAX_ACCESS_KEYS: usize = 1000;

    pub fn new(name: impl Into<String>, role: Role, grants: Grants) -> Self {
        Self { name: name.into(), role, grants, revoked: false }
    }

    /// Masters count too, since they hold the authority's key.
    pub fn is_admin(&self) -> bool {
        matches!(self.role, Role::Admin | Role::Master)
    }
}

impl Grants {
    pub const MAX_PREFIXES: usize = 256;

    pub fn may_read(&self, path: &DfsPath) -> bool {
        self.prefixes().any(|prefix| path.starts_with(prefix))
    }

    pub fn may_write(&self, path: &DfsPath) -> bool {
        self.write.iter().any(|prefix| path.starts_with(prefix))
    }

    /// All the granted paths, each of which may be read.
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
