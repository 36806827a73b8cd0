//! Adds credentials to the leader's answers: tickets to chains and locations, and capabilities to a user's files.

use std::ops::Range;

use chunkmill_common::identity::{Identity, Role};
use chunkmill_dfs_protocol::ClaimedExtent;
use chunkmill_dfs_protocol::status::ChunkLocation;
use chunkmill_dfs_protocol::ticket::{ChunkQuery, Claim, TicketChecker, TicketIssuer};
use chunkmill_dfs_state::{ChunkId, Extent, FileDescription, HoldId, Place, ReadCapabilities, Refusal};

use super::authorisation::Requester;
use crate::server::{ActiveLeader, DfsMachine};

impl<M: DfsMachine> ActiveLeader<M> {
    pub(crate) fn issuer<'a>(&self, requester: &Requester<'a>) -> TicketIssuer<'a> {
        TicketIssuer { secret: self.secret(), bearer: &requester.caller.name, now: self.uptime() }
    }

    pub(crate) fn checker_for(&self, node: &str) -> TicketChecker {
        TicketChecker { key: self.secret().of_node(node), now: self.uptime() }
    }

    /// Adds the capabilities that a user needs to read the file. `hold` is the hold in which the file was looked up.
    pub(crate) fn add_capabilities(&self, requester: &Requester, hold: Option<HoldId>, file: &mut FileDescription) {
        if requester.caller.role == Role::User {
            let place = Place::new(hold, file.path.clone());
            let macs =
                file.extents.iter().map(|extent| self.secret().capability(&requester.caller.name, &place, extent));
            file.capabilities = Some(ReadCapabilities { hold, macs: macs.collect() });
        }
    }

    /// Adds the claims that a user needs to read these extents. The caller must be allowed to read `place`.
    pub fn claim_extents(&self, caller: &Identity, place: &Place, extents: Vec<Extent>) -> Vec<ClaimedExtent> {
        let claim = |extent| Claim {
            place: place.clone(),
            extent,
            capability: self.secret().capability(&caller.name, place, &extent),
        };
        extents
            .into_iter()
            .map(|extent| ClaimedExtent { extent, claim: (caller.role == Role::User).then(|| claim(extent)) })
            .collect()
    }

    /// The parts of a chunk that the claims cover. The caller has checked that their places may still be read.
    pub(crate) fn claimed_ranges(
        &self,
        requester: &Requester,
        ChunkQuery { chunk, claims }: &ChunkQuery,
    ) -> Result<Vec<Range<u32>>, Refusal> {
        let claimed_ranges = |Claim { place, extent, capability }: &Claim| {
            if extent.chunk == *chunk && *capability == self.secret().capability(&requester.caller.name, place, extent)
            {
                Ok(extent.in_chunk())
            } else {
                Err(Refusal::MayNotRead { member: requester.member.name.clone(), place: place.clone() })
            }
        };
        claims.iter().map(claimed_ranges).collect()
    }

    /// Exchanges a claim to an extent for a claim to the same bytes where compaction has moved them.
    pub(crate) fn transfer_claim(
        &self,
        requester: &Requester,
        old: ClaimedExtent,
        extent: Extent,
    ) -> Result<ClaimedExtent, Refusal> {
        let Some(claim) = old.claim else { return Ok(ClaimedExtent { extent, claim: None }) };
        let Claim { place, capability, .. } = claim;
        if capability != self.secret().capability(&requester.caller.name, &place, &old.extent) {
            return Err(Refusal::MayNotRead { member: requester.member.name.clone(), place });
        }
        let capability = self.secret().capability(&requester.caller.name, &place, &extent);
        Ok(ClaimedExtent { extent, claim: Some(Claim { place, extent, capability }) })
    }

    /// A user's ticket covers `ranges`. Other members' tickets cover the whole chunk, since they either repair it or
    /// may read any file anyway.
    pub(crate) fn add_ticket(
        &self,
        requester: &Requester,
        chunk: ChunkId,
        ranges: Vec<Range<u32>>,
        location: &mut ChunkLocation,
    ) {
        let ranges = if requester.caller.role == Role::User { ranges } else { std::iter::once(0..u32::MAX).collect() };
        let holders = location.nodes.iter().chain(&location.quarantined);
        location.ticket = Some(self.issuer(requester).reading(chunk, ranges, holders));
    }
}
