//! The limits on the length of the texts in a request, checked before it reaches the log. Paths check their own.

use chunkmill_dfs_state::s3::{MAX_CHECKSUM_BYTES, MAX_HEADER_BYTES, MAX_PARTS, ObjectChange};
use chunkmill_dfs_state::{AdminOperation, Change, DfsPath, Member, Refusal};

use crate::pattern::MAX_PATTERN_BYTES;
use crate::{MaintenanceRequest, MetadataRequest, NamespaceQuery};

/// The namespace applies the same limit to the sum of a file's attributes.
const MAX_ATTRIBUTE_BYTES: usize = 8 << 10;
const MAX_ACCESS_KEY_BYTES: usize = 128;
const MAX_SETTINGS_BYTES: usize = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{what} has {bytes} bytes, and the limit is {limit}; shorten it")]
pub struct TooLong {
    what: &'static str,
    bytes: usize,
    limit: usize,
}

impl TooLong {
    pub fn check(what: &'static str, bytes: usize, limit: usize) -> Result<(), Self> {
        if bytes > limit { Err(Self { what, bytes, limit }) } else { Ok(()) }
    }

    pub fn check_each<'a>(
        what: &'static str,
        texts: impl IntoIterator<Item = &'a String>,
        limit: usize,
    ) -> Result<(), Self> {
        texts.into_iter().try_for_each(|text| Self::check(what, text.len(), limit))
    }
}

impl From<TooLong> for Refusal {
    fn from(error: TooLong) -> Self {
        Self::Invalid(error.to_string())
    }
}

fn member(name: &str) -> Result<(), TooLong> {
    TooLong::check("a member's name", name.len(), Member::MAX_NAME_BYTES)
}

fn headers(stored: &[u8]) -> Result<(), TooLong> {
    TooLong::check("the list of an object's headers", stored.len(), MAX_HEADER_BYTES)
}

impl MetadataRequest {
    pub fn check_lengths(&self) -> Result<(), Refusal> {
        Ok(match self {
            Self::Change(Change::SetAttribute { place, key, value })
                if key.len() + value.as_ref().map_or(0, Vec::len) > MAX_ATTRIBUTE_BYTES =>
            {
                return Err(Refusal::AttributesTooLarge(place.clone()));
            }
            Self::Change(Change::SetGrants { name, .. } | Change::Revoke(name)) => member(name),
            Self::Change(Change::Object(change)) => check_object_change(change),
            Self::CommitObject(_, terms) => headers(&terms.headers),
            Self::Read(NamespaceQuery::Glob { pattern, .. }) => {
                TooLong::check("the pattern", pattern.len(), MAX_PATTERN_BYTES)
            }
            _ => Ok(()),
        }?)
    }
}

fn check_object_change(change: &ObjectChange) -> Result<(), TooLong> {
    match change {
        ObjectChange::Copy { headers: Some(stored), .. } | ObjectChange::BeginUpload { headers: stored, .. } => {
            headers(stored)
        }
        ObjectChange::SetHeaders { old, new, .. } | ObjectChange::CopyIfUnchanged { old, new, .. } => {
            headers(old).and(headers(new))
        }
        ObjectChange::JoinParts { metadata, .. } => {
            TooLong::check("the name of the checksum", metadata.algorithm.len(), MAX_CHECKSUM_BYTES)?;
            let limit = MAX_CHECKSUM_BYTES * usize::from(MAX_PARTS);
            TooLong::check("the list of the parts' checksums", metadata.part_checksums.len(), limit)?;
            headers(&metadata.headers)
        }
        ObjectChange::AddAccessKey { id, secret, owner } => {
            TooLong::check_each("an access key", [id, &secret.0], MAX_ACCESS_KEY_BYTES)?;
            owner.as_deref().map_or(Ok(()), member)
        }
        ObjectChange::RemoveAccessKey(id) => TooLong::check("an access key", id.len(), MAX_ACCESS_KEY_BYTES),
        _ => Ok(()),
    }
}

impl MaintenanceRequest {
    pub fn check_lengths(&self) -> Result<(), Refusal> {
        Ok(match self {
            Self::Operate(AdminOperation::Set(pairs)) => {
                let bytes = pairs.iter().map(|(key, value)| key.len() + "=".len() + value.len()).sum();
                TooLong::check("the list of settings", bytes, MAX_SETTINGS_BYTES)
            }
            Self::Operate(AdminOperation::Drain(node) | AdminOperation::Undrain(node)) => member(node),
            Self::UseDisk { path, .. } => TooLong::check("the disk's path", path.len(), DfsPath::MAX_BYTES),
            _ => Ok(()),
        }?)
    }
}
