//! Bounds the scratch space of a user who is bound by quotas: their open writes and their holds, which no folder's quota
//! counts yet.
//!
//! A job's intermediate results may be far larger than its owner's quota. So scratch space may exceed the quota, but only
//! while the user leaves as much space free as they take.

use std::collections::BTreeMap;

use chunkmill_dfs_state::{DfsMachine, DfsState, HoldOwner, Member, Place, Refusal, WriteId};

use super::Leader;

/// For each user, the length that each of their open writes may reach. A writer always names its whole length, so a new
/// leader learns these again as the writes go on.
#[derive(Default)]
pub(super) struct Reservations(BTreeMap<String, BTreeMap<WriteId, u64>>);

/// The user whose scratch space a write to `place` takes, and their quota, if they are bound by quotas. A node writes for
/// the owner of the job.
pub(crate) fn bound_user<'a>(dfs: &'a DfsState, writer: &'a Member, place: &Place) -> Option<(&'a str, u64)> {
    let member = match place.hold.map(|hold| dfs.namespace().hold_owner(hold)) {
        Some(Ok(HoldOwner::Member(owner) | HoldOwner::JobOf(owner))) => dfs.members().get(owner)?,
        _ => writer,
    };
    Some((&member.name, dfs.namespace().space_quota_of(member)?))
}

impl Leader {
    /// Reserves space for the first `bytes` of a write, and a little more so that the writer need not ask for each piece.
    /// Returns the length that the write may reach.
    pub(crate) fn reserve_space(
        &mut self,
        machine: &impl DfsMachine,
        writer: &Member,
        (write, place): (WriteId, &Place),
        bytes: u64,
    ) -> Result<u64, Refusal> {
        let (dfs, namespace) = (machine.dfs(), machine.dfs().namespace());
        let Some((user, quota)) = bound_user(dfs, writer, place) else { return Ok(u64::MAX) };
        let writes = self.reservations.0.entry(user.to_owned()).or_default();
        writes.retain(|other, _| namespace.is_open(*other));
        let earlier = writes.get(&write).map_or(0, |earlier| bytes.min(*earlier));
        let others = writes.iter().filter(|(other, _)| **other != write);
        let reserved = others.fold(0, |sum: u64, (_, length)| sum.saturating_add(*length));
        let held = namespace.scratch_bytes_of(user).saturating_sub(machine.pinned_bytes_of(user));
        let used = held.saturating_add(reserved);

        let open_nodes = self.nodes.up().filter(|(_, node)| node.takes_replicas());
        let free = open_nodes.fold(0, |sum: u64, (_, node)| sum.saturating_add(node.free_bytes));
        // The nodes may not have stored what is reserved yet, so it is taken off their free space.
        let free = (free / u64::from(dfs.settings().replicas)).saturating_sub(reserved.saturating_add(bytes));
        let limit = quota.max(free);
        let Some(left) = limit.checked_sub(used.saturating_add(bytes)) else {
            let (used, needed) = (used.saturating_add(earlier), bytes - earlier);
            return Err(Refusal::ScratchQuota { member: user.to_owned(), used, limit, needed });
        };
        let length = bytes + (bytes / 4).min(dfs.settings().chunk_size.into()).min(left / 2);
        writes.insert(write, length);
        Ok(length)
    }
}
