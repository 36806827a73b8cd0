//! A folder's quota, and the rule by which it refuses a change.

use serde::{Deserialize, Serialize};

use crate::{DfsPath, Refusal, Usage};

/// The most paths that may have a quota. It bounds the work of moving a folder that lies above them all.
pub const MAX_QUOTAS: usize = 10_000;

/// The limits on what lies under a path. `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quota {
    /// In bytes, counting one replica of each file.
    pub space: Option<u64>,
    /// Folders count as files, since they take as much of the masters' memory.
    pub files: Option<u64>,
}

/// What counts against a [`Quota`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuotaUse {
    pub space: u64,
    pub files: u64,
}

/// A quota and its present use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuotaStatus {
    pub path: DfsPath,
    pub quota: Quota,
    pub used: QuotaUse,
}

impl Quota {
    pub fn is_exceeded_by(self, used: QuotaUse) -> bool {
        self.space.is_some_and(|limit| used.space > limit) || self.files.is_some_and(|limit| used.files > limit)
    }

    /// These limits, each raised to what is used if that is more.
    pub(crate) fn at_least(self, used: QuotaUse) -> Self {
        Self { space: self.space.map(|it| it.max(used.space)), files: self.files.map(|it| it.max(used.files)) }
    }
}

impl QuotaUse {
    pub const FOLDER: Self = Self { space: 0, files: 1 };

    pub fn file(length: u64) -> Self {
        Self { space: length, files: 1 }
    }
}

impl From<Usage> for QuotaUse {
    fn from(usage: Usage) -> Self {
        Self { space: usage.bytes, files: usage.files.saturating_add(usage.folders) }
    }
}

impl core::ops::Add for QuotaUse {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { space: self.space.saturating_add(other.space), files: self.files.saturating_add(other.files) }
    }
}

impl core::ops::Sub for QuotaUse {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { space: self.space.saturating_sub(other.space), files: self.files.saturating_sub(other.files) }
    }
}

impl QuotaStatus {
    /// Refuses a change that raises the use beyond a limit, so a folder that is over its quota can still shrink.
    /// Returns how many bytes more the change could add, if space is limited.
    pub fn check(&self, added: QuotaUse, removed: QuotaUse) -> Result<Option<u64>, Refusal> {
        let Self { path, quota, used } = self;
        let (after, needed) = (*used - removed + added, added - removed);
        if let Some(limit) = quota.space.filter(|limit| needed.space > 0 && after.space > *limit) {
            return Err(Refusal::SpaceQuota { path: path.clone(), used: used.space, limit, needed: needed.space });
        }
        if let Some(limit) = quota.files.filter(|limit| needed.files > 0 && after.files > *limit) {
            return Err(Refusal::FileQuota { path: path.clone(), used: used.files, limit, needed: needed.files });
        }
        Ok(quota.at_least(*used).space.map(|most| most.saturating_sub(after.space)))
    }
}
