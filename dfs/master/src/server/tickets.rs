//! Puts the master's word on its answers: tickets on chains and locations, and vouchers on a user's files.

use std::ops::Range;

use chunkmill_common::identity::{Identity, Role};
use chunkmill_dfs_protocol::Cited;
use chunkmill_dfs_protocol::status::ChunkLocation;
use chunkmill_dfs_protocol::ticket::{Checker, Claim, Issuer, Sought};
use chunkmill_dfs_state::{ChunkId, Extent, FileDescription, HoldId, Place, Refusal, Vouchers};

use super::callers::Asker;
use super::{Host, Leading};

impl<M: Host> Leading<M> {
    pub(super) fn issuer<'a>(&self, asker: &Asker<'a>) -> Issuer<'a> {
        Issuer { secret: self.secret(), bearer: &asker.caller.name, now: self.uptime() }
    }

    pub(super) fn checker_for(&self, node: &str) -> Checker {
        Checker { key: self.secret().of_node(node), now: self.uptime() }
    }

    /// `hold` is the one in which the file was looked up.
    pub(super) fn vouch(&self, asker: &Asker, hold: Option<HoldId>, file: &mut FileDescription) {
        if asker.caller.role == Role::User {
            let place = Place::new(hold, file.path.clone());
            let seals = file.extents.iter().map(|extent| self.secret().voucher(&asker.caller.name, &place, extent));
            file.vouchers = Some(Vouchers { hold, seals: seals.collect() });
        }
    }

    /// Gives a caller who may read `place` title to these extents.
    pub fn cite(&self, caller: &Identity, place: &Place, extents: Vec<Extent>) -> Vec<Cited> {
        let claim = |extent| Claim {
            place: place.clone(),
            extent,
            voucher: self.secret().voucher(&caller.name, place, &extent),
        };
        extents
            .into_iter()
            .map(|extent| Cited { extent, claim: (caller.role == Role::User).then(|| claim(extent)) })
            .collect()
    }

    /// The parts of a chunk to which the claims give title. That their places may still be read has been checked.
    pub(super) fn redeem(&self, asker: &Asker, Sought { chunk, claims }: &Sought) -> Result<Vec<Range<u32>>, Refusal> {
        let redeem = |Claim { place, extent, voucher }: &Claim| {
            if extent.chunk == *chunk && *voucher == self.secret().voucher(&asker.caller.name, place, extent) {
                Ok(extent.in_chunk())
            } else {
                Err(Refusal::MayNotRead { member: asker.member.name.clone(), place: place.clone() })
            }
        };
        claims.iter().map(redeem).collect()
    }

    /// Trades a claim to an extent for one to the same bytes where they are now.
    pub(super) fn transfer(&self, asker: &Asker, old: Cited, extent: Extent) -> Result<Cited, Refusal> {
        let Some(claim) = old.claim else { return Ok(Cited { extent, claim: None }) };
        let Claim { place, voucher, .. } = claim;
        if voucher != self.secret().voucher(&asker.caller.name, &place, &old.extent) {
            return Err(Refusal::MayNotRead { member: asker.member.name.clone(), place });
        }
        let voucher = self.secret().voucher(&asker.caller.name, &place, &extent);
        Ok(Cited { extent, claim: Some(Claim { place, extent, voucher }) })
    }

    /// A user's ticket covers `ranges`. The others' covers the chunk: they repair it, or could ask for any file anyway.
    pub(super) fn admit(&self, asker: &Asker, chunk: ChunkId, ranges: Vec<Range<u32>>, location: &mut ChunkLocation) {
        let ranges = if asker.caller.role == Role::User { ranges } else { std::iter::once(0..u32::MAX).collect() };
        let holders = location.nodes.iter().chain(&location.quarantined);
        location.ticket = Some(self.issuer(asker).reading(chunk, ranges, holders));
    }
}
