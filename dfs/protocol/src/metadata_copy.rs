//! The copy of the metadata that a few nodes keep: how the leader feeds it, and how it is fetched for a recovery.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use chunkmill_common::codec::Format;
use chunkmill_common::identity::{MasterAddress, Role};
use chunkmill_common::io_error::IoError;
use chunkmill_common::rpc::{Endpoint, Lane, Protocol, RpcError};
use chunkmill_dfs_state::{LogPosition, Namespace, NodeAddress, Timestamp};
use chunkmill_state::LeaderEpoch;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use crate::PingProtocol;

const PING_WAIT: Duration = Duration::from_secs(3);

/// The leader's commands to a node about that node's copy.
pub struct CopyCommandProtocol;

impl Protocol for CopyCommandProtocol {
    const FORMAT: Format = Format::protocol("metadata copy protocol", *b"CMco");
    const CALLERS: &'static [Role] = &[Role::Master];
    const LANE: Lane = Lane::Bulk;
    type Request = MetadataCopyCommand;
    /// Whether the command has taken effect. During a feed, the node answers each [`MetadataCopyRecord::Reached`], and says
    /// whether the feed's copy has replaced the former one yet.
    type Response = Result<bool, MetadataCopyError>;
}

#[derive(Debug, Serialize, Deserialize)]
pub enum MetadataCopyCommand {
    /// A stream of records follows. They may replace only the copy at `replaces`, which the leader has found to be
    /// superseded.
    Feed { replaces: Option<MetadataCopyPosition> },
    /// Removes the copy, if it is still this one.
    Discard(MetadataCopyPosition),
    /// Tells a node which nodes have a copy. Every node stores the list, so that a recovery can begin on any.
    NoteHolders(Vec<NodeAddress>),
}

/// Asks a node how recent its copy is, and which other nodes have one.
pub struct CopyInquiryProtocol;

impl Protocol for CopyInquiryProtocol {
    const FORMAT: Format = Format::protocol("metadata inquiry protocol", *b"CMci");
    const CALLERS: &'static [Role] = &[Role::Master, Role::Node];
    type Request = ();
    type Response = Result<MetadataCopyInventory, MetadataCopyError>;
}

/// Asks a node for its copy's file, which it gives only while no master runs.
pub struct CopyFetchProtocol;

impl Protocol for CopyFetchProtocol {
    const FORMAT: Format = Format::protocol("metadata fetch protocol", *b"CMcf");
    const CALLERS: &'static [Role] = &[Role::Master, Role::Node];
    const LANE: Lane = Lane::Bulk;
    type Request = ();
    /// The pieces of the file. An empty one ends it.
    type Response = Result<Bytes, MetadataCopyError>;
}

/// Why a node cannot update, describe or send its copy. `path` is the copy's file on that node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum MetadataCopyError {
    #[error("cannot use {path}: {cause}")]
    Unusable { path: String, cause: IoError },
    #[error("cannot use {path}: its disk does not answer")]
    DiskHangs { path: String },
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: String, cause: IoError },
    #[error("it still reaches the master {name} at {address}")]
    MasterRunning { name: String, address: SocketAddr },
}

/// The position of a node's own copy, if it has one, and the nodes that are known to have one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MetadataCopyInventory {
    pub copy: Option<MetadataCopyPosition>,
    pub holders: Vec<NodeAddress>,
}

/// A copy is the pieces of a snapshot, and then changes. It is stored as it is sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MetadataCopyRecord {
    Snapshot(Bytes),
    Changes(Bytes),
    /// The records so far make a whole state.
    Reached(MetadataCopyPosition),
}

/// Which log a copy is of, and its position in that log. This type is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MetadataCopyPosition {
    pub epoch: LeaderEpoch,
    pub mark: LogPosition,
    /// The time of the last change. It is only displayed.
    pub time: Timestamp,
}

impl MetadataCopyPosition {
    pub fn of(epoch: LeaderEpoch, namespace: &Namespace) -> Self {
        Self { epoch, mark: namespace.mark(), time: namespace.now() }
    }

    /// Orders copies. It is higher for a later position in one log, and for any position in a log restored since.
    pub fn rank(&self) -> (LeaderEpoch, u64) {
        (self.epoch, self.mark.serial)
    }

    /// Whether a state includes everything in the copy, or an administrator has given up the rest by ending safe mode.
    pub fn is_superseded_by(&self, epoch: LeaderEpoch, namespace: &Namespace) -> bool {
        namespace.issued_or_abandoned(self.mark)
            || (epoch.generation > self.epoch.generation && !namespace.in_safe_mode())
    }
}

/// Returns one of these masters that is running. A refusal counts as an answer.
pub async fn running_master(endpoint: &Endpoint, masters: Vec<MasterAddress>) -> Option<MasterAddress> {
    let pings = masters.into_iter().map(async |master| {
        let answer = endpoint.call::<PingProtocol>(master.address, &(), PING_WAIT).await;
        (!matches!(answer, Err(RpcError::Unreachable { .. } | RpcError::TimedOut))).then_some(master)
    });
    join_all(pings).await.into_iter().flatten().next()
}
