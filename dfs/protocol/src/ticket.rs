//! Tickets, which let a member use a chunk on a node, and capabilities, which let a user ask the master for a ticket later.
//!
//! Both are keyed BLAKE3 hashes from one secret in the masters' log, so they outlive a leader and cost less than a
//! microsecond. Each node learns only a key of its own, with which it can check tickets but make none for another node.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use chunkmill_common::codec;
use chunkmill_common::identity::{Identity, Role};
use chunkmill_dfs_state::{
    ChunkId, Extent, FileDescription, Mac, NodeAddress, Place, ReadCapabilities, Uptime, WriteId,
};
use serde::{Deserialize, Serialize};

use crate::chain_order::order_chain;

/// How long a transfer may still be begun. One that has begun is not cut short.
pub const TICKET_LIFE: Duration = Duration::from_secs(300);

/// The masters' secret, or a key that is derived from it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TicketKey(pub [u8; 32]);

impl TicketKey {
    pub fn random() -> Self {
        let words = [(); 4].map(|()| chunkmill_common::random().to_le_bytes());
        Self(std::array::from_fn(|index| words[index / 8][index % 8]))
    }

    /// `purpose` keeps a MAC made for one use from passing for another.
    pub fn mac(&self, purpose: &str, statement: &impl Serialize) -> Mac {
        let Self(bytes) = self.derive(purpose, statement);
        Mac(u128::from_le_bytes(std::array::from_fn(|index| bytes[index])))
    }

    pub fn of_node(&self, name: &str) -> Self {
        self.derive("node", &name)
    }

    /// States that `reader` was shown this extent as part of the file at `place`.
    pub fn capability(&self, reader: &str, place: &Place, extent: &Extent) -> Mac {
        self.mac("voucher", &(reader, place, extent.chunk, extent.offset, extent.length))
    }

    fn derive(&self, purpose: &str, statement: &impl Serialize) -> Self {
        Self(blake3::keyed_hash(&self.0, &codec::encode(&(purpose, statement))).into())
    }
}

impl fmt::Debug for TicketKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TicketKey(..)")
    }
}

/// Lets one member read or write at some nodes for a while.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    terms: TicketTerms,
    /// One for each node that is to honour it.
    macs: Vec<Mac>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct TicketTerms {
    bearer: String,
    expires: Uptime,
    permit: Permit,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Permit {
    /// The ranges ascend and do not touch. With none, the bearer may only have the replica checked.
    Read { chunk: ChunkId, ranges: Vec<Range<u32>> },
    /// Any chunk of the write. The MAC covers the addresses too, so that a writer cannot make a node call other hosts.
    Write { write: WriteId, chain: Vec<NodeAddress> },
}

impl Ticket {
    /// All the nodes that a write goes to. A ticket for reading has none.
    pub fn chain(&self) -> &[NodeAddress] {
        if let Permit::Write { chain, .. } = &self.terms.permit { chain } else { &[] }
    }
}

/// Makes tickets for one bearer at one moment.
pub struct TicketIssuer<'a> {
    pub secret: TicketKey,
    pub bearer: &'a str,
    pub now: Uptime,
}

impl TicketIssuer<'_> {
    pub fn reading<'a>(
        &self,
        chunk: ChunkId,
        mut wanted: Vec<Range<u32>>,
        nodes: impl IntoIterator<Item = &'a NodeAddress>,
    ) -> Ticket {
        wanted.sort_by_key(|range| range.start);
        wanted.dedup_by(|next, merged| {
            let touches = next.start <= merged.end;
            if touches {
                merged.end = merged.end.max(next.end);
            }
            touches
        });
        self.issue(Permit::Read { chunk, ranges: wanted }, nodes)
    }

    pub fn writing(&self, write: WriteId, mut nodes: Vec<NodeAddress>) -> Chain {
        order_chain(self.bearer, &mut nodes);
        Chain { ticket: self.issue(Permit::Write { write, chain: nodes.clone() }, &nodes), nodes }
    }

    fn issue<'a>(&self, permit: Permit, nodes: impl IntoIterator<Item = &'a NodeAddress>) -> Ticket {
        let terms = TicketTerms { bearer: self.bearer.to_owned(), expires: self.now + TICKET_LIFE, permit };
        let macs = nodes.into_iter().map(|node| self.secret.of_node(&node.name).mac("ticket", &terms)).collect();
        Ticket { terms, macs }
    }
}

/// The nodes that are to store a chunk, in order, and the ticket that they ask for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chain {
    pub nodes: Vec<NodeAddress>,
    pub ticket: Ticket,
}

/// What a node checks tickets with. The time is the master's, so a node's own clock may be wrong.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TicketChecker {
    pub key: TicketKey,
    pub now: Uptime,
}

/// Why a node does not honour a ticket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum BadTicket {
    #[error("the master did not issue it for this node")]
    Unsealed,
    #[error("it has expired")]
    Expired,
    #[error("it is another member's")]
    OtherBearer,
    #[error("it does not cover what is asked")]
    OutOfScope,
}

impl TicketChecker {
    /// The parts of the chunk that the caller may see.
    pub fn readable<'a>(
        &self,
        ticket: &'a Ticket,
        caller: &Identity,
        chunk: ChunkId,
    ) -> Result<&'a [Range<u32>], BadTicket> {
        match self.open(ticket)? {
            _ if ticket.terms.bearer != caller.name => Err(BadTicket::OtherBearer),
            Permit::Read { chunk: named, ranges } if *named == chunk => Ok(ranges),
            _ => Err(BadTicket::OutOfScope),
        }
    }

    /// Checks a ticket for a write. `rest` is the chain from this node on. Only the previous node of the chain may
    /// forward the chunk on the bearer's behalf.
    pub fn writable(
        &self,
        ticket: &Ticket,
        caller: &Identity,
        chunk: ChunkId,
        rest: &[NodeAddress],
    ) -> Result<(), BadTicket> {
        let Permit::Write { write, chain } = self.open(ticket)? else { return Err(BadTicket::OutOfScope) };
        let before = chain.strip_suffix(rest).filter(|_| chunk.write() == *write).ok_or(BadTicket::OutOfScope)?;
        // The leader trusts such a chunk's origin table to say where other files' bytes are.
        if chunk.is_compacted() && caller.role != Role::Node {
            return Err(BadTicket::OutOfScope);
        }
        let is_sender = match before.last() {
            Some(previous) => caller.role == Role::Node && caller.name == previous.name,
            None => caller.name == ticket.terms.bearer,
        };
        if is_sender { Ok(()) } else { Err(BadTicket::OtherBearer) }
    }

    fn open<'a>(&self, Ticket { terms, macs }: &'a Ticket) -> Result<&'a Permit, BadTicket> {
        if !macs.contains(&self.key.mac("ticket", terms)) {
            Err(BadTicket::Unsealed)
        } else if !(self.now..=self.now + 2 * TICKET_LIFE).contains(&terms.expires) {
            // The upper limit matters after a restore, which sets the uptime back.
            Err(BadTicket::Expired)
        } else {
            Ok(&terms.permit)
        }
    }
}

/// Evidence that the master has shown a user this extent as part of the file at `place`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub place: Place,
    pub extent: Extent,
    pub capability: Mac,
}

/// A chunk to be located, and for a user the extents in it that the ticket is to cover.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChunkQuery {
    pub chunk: ChunkId,
    pub claims: Vec<Claim>,
}

impl From<ChunkId> for ChunkQuery {
    fn from(chunk: ChunkId) -> Self {
        Self { chunk, claims: Vec::new() }
    }
}

impl Claim {
    /// `None` if the file was described to a member that needs no claims.
    pub fn of(file: &FileDescription, extent_index: usize) -> Option<Self> {
        let ReadCapabilities { hold, macs } = file.capabilities.as_ref()?;
        let place = Place::new(*hold, file.path.clone());
        Some(Self { place, extent: *file.extents.get(extent_index)?, capability: *macs.get(extent_index)? })
    }
}

/// An extent, with the claim to it that a user needs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClaimedExtent {
    pub extent: Extent,
    pub claim: Option<Claim>,
}
