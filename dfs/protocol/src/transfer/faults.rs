//! Why the read of a replica or the write of a chunk fails.

use chunkmill_common::io_error::IoError;
use chunkmill_common::rpc::RpcError;
use serde::{Deserialize, Serialize};

use crate::ErrorText;
use crate::ticket::BadTicket;

const NO_TICKET_KEY: &str = "it has not heard from a master since it started";

/// Why a replica yields no more bytes. The text follows the name of the replica's node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum ReadFault {
    #[error("has no replica")]
    Missing,
    #[error("has a damaged replica")]
    Damaged,
    /// The replica itself may be fine, so the reader tries it again later.
    #[error("could not be read ({0})")]
    Unavailable(#[from] UnavailableCause),
    #[error("refused the ticket ({0})")]
    Refused(BadTicket),
}

/// What kept a reader from a replica that may be fine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum UnavailableCause {
    #[error(transparent)]
    Disk(IoError),
    #[error(transparent)]
    Network(ErrorText),
    #[error("it is too slow")]
    TooSlow,
    #[error("the master gave no ticket for it")]
    NoTicket,
    #[error("{NO_TICKET_KEY}")]
    NoTicketKey,
    #[error("the chunk has {length} bytes, not {end}")]
    OutOfRange { length: u32, end: u32 },
}

impl ReadFault {
    /// For an error of the node's disk that does not show the replica to be damaged.
    pub fn disk(error: impl Into<IoError>) -> Self {
        UnavailableCause::Disk(error.into()).into()
    }

    /// For a failure to reach the node.
    pub fn network(error: RpcError) -> Self {
        UnavailableCause::Network(ErrorText::of(error)).into()
    }
}

/// Where and why a write chain broke.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum ChainFault {
    #[error("{node} could not store it: {cause}")]
    Node { node: String, cause: StoreError },
    #[error("{node} refused the ticket: {why}")]
    Refused { node: String, why: BadTicket },
    /// Either end may be at fault. With no `from`, the sender was the client.
    #[error("{} could not send it to {to}: {cause}", from.as_deref().unwrap_or("this client"))]
    Link { from: Option<String>, to: String, cause: LinkError },
}

impl ChainFault {
    /// The node that refused the chunk for lack of space, if that is what happened.
    pub fn full_node(&self) -> Option<&String> {
        match self {
            Self::Node { node, cause: StoreError::Disk(error) } if error.is_disk_full() => Some(node),
            _ => None,
        }
    }
}

/// Why one node of a chain could not store a chunk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Disk(IoError),
    #[error("its disk is too slow")]
    DiskTooSlow,
    #[error("{NO_TICKET_KEY}")]
    NoTicketKey,
    /// The master sent a chain of no nodes.
    #[error("it named no node")]
    EmptyChain,
}

/// Why a chunk did not get from one member of a chain to the next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum LinkError {
    /// The receiver ended the connection rather than fell silent. Most likely it has restarted since it was opened.
    #[error(transparent)]
    Reset(ErrorText),
    #[error(transparent)]
    Network(ErrorText),
    #[error("it is not running")]
    NotRunning,
    /// The node with this name answered, and not the one that the chain names.
    #[error("its address now belongs to {0}")]
    WrongNode(String),
    #[error("a block failed its checksum")]
    ChecksumMismatch,
    /// The sender sent this in place of the next piece.
    #[error(transparent)]
    Unreadable(ReadFault),
}

#[cfg(test)]
mod tests {
    use std::io::{self, ErrorKind};

    use chunkmill_common::codec;

    use super::*;

    #[test]
    fn a_full_disk_is_recognised_by_the_kind_of_its_error_and_not_by_the_text() {
        let received = |kind, text: &str| -> ChainFault {
            let cause = StoreError::Disk(io::Error::new(kind, text).into());
            codec::decode(&codec::encode(&ChainFault::Node { node: "a".to_owned(), cause })).unwrap()
        };
        let full = received(ErrorKind::StorageFull, "it has reached its capacity");
        assert_eq!(full.full_node().map(String::as_str), Some("a"));
        assert_eq!(full.to_string(), "a could not store it: it has reached its capacity");
        assert_eq!(received(ErrorKind::Other, "No space left on device").full_node(), None);
    }
}
