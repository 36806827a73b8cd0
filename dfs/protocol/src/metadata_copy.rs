//! The copy of the metadata that a few nodes keep: how the leader feeds it, and how it is fetched for a recovery.

use std::time::Duration;

use bytes::Bytes;
use chunkmill_common::codec::Format;
use chunkmill_common::identity::{MasterAddress, Role};
use chunkmill_common::rpc::{Endpoint, Lane, Protocol, RpcError};
use chunkmill_dfs_state::{Mark, Namespace, NodeAddress, Timestamp};
use chunkmill_state::Reign;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use crate::PingProtocol;

const PING_WAIT: Duration = Duration::from_secs(3);

/// From the leader to a node.
pub struct CopyCommandProtocol;

impl Protocol for CopyCommandProtocol {
    const FORMAT: Format = Format::protocol("metadata copy protocol", *b"CMco");
    const CALLERS: &'static [Role] = &[Role::Master];
    const LANE: Lane = Lane::Bulk;
    type Request = CopyCommand;
    /// Whether the order has taken effect. In a feed, one follows each [`CopyRecord::Reached`], and says whether that
    /// feed's copy has taken the place of the former one yet.
    type Response = Result<bool, String>;
}

#[derive(Debug, Serialize, Deserialize)]
pub enum CopyCommand {
    /// Records follow. They may replace the copy that the leader has seen and judged, and no other.
    Feed { replaces: Option<CopyPosition> },
    /// Removes the copy, if it is still this one.
    Discard(CopyPosition),
    /// Every node notes which ones have a copy, so that a recovery can begin on any.
    NoteHolders(Vec<NodeAddress>),
}

/// Asks a node what it has.
pub struct CopyInquiryProtocol;

impl Protocol for CopyInquiryProtocol {
    const FORMAT: Format = Format::protocol("metadata inquiry protocol", *b"CMci");
    const CALLERS: &'static [Role] = &[Role::Master, Role::Node];
    type Request = ();
    type Response = Result<CopyInventory, String>;
}

/// Asks a node for its copy's file, which it gives only while no master runs.
pub struct CopyFetchProtocol;

impl Protocol for CopyFetchProtocol {
    const FORMAT: Format = Format::protocol("metadata fetch protocol", *b"CMcf");
    const CALLERS: &'static [Role] = &[Role::Master, Role::Node];
    const LANE: Lane = Lane::Bulk;
    type Request = ();
    /// The pieces of the file. An empty one ends it.
    type Response = Result<Bytes, String>;
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CopyInventory {
    pub copy: Option<CopyPosition>,
    pub holders: Vec<NodeAddress>,
}

/// A copy is the pieces of a snapshot, and then changes. It is stored as it is sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CopyRecord {
    Snapshot(Bytes),
    Changes(Bytes),
    /// The records so far make a whole state.
    Reached(CopyPosition),
}

/// How far in which log a copy has come. It is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CopyPosition {
    pub reign: Reign,
    pub mark: Mark,
    /// Of the last change, and only for showing.
    pub time: Timestamp,
}

impl CopyPosition {
    pub fn of(reign: Reign, namespace: &Namespace) -> Self {
        Self { reign, mark: namespace.mark(), time: namespace.now() }
    }

    /// Higher for a later position of one log, and for any of a log that was restored since.
    pub fn rank(&self) -> (Reign, u64) {
        (self.reign, self.mark.serial)
    }

    /// Whether a state has all that the copy has, or an administrator has given up the rest by releasing it.
    pub fn is_superseded_by(&self, reign: Reign, namespace: &Namespace) -> bool {
        namespace.accounts_for(self.mark) || (reign.generation > self.reign.generation && !namespace.in_safe_mode())
    }
}

/// One of these masters at whose address something answers, be it with a refusal.
pub async fn running_master(endpoint: &Endpoint, masters: Vec<MasterAddress>) -> Option<MasterAddress> {
    let pings = masters.into_iter().map(async |master| {
        let answer = endpoint.call::<PingProtocol>(master.address, &(), PING_WAIT).await;
        (!matches!(answer, Err(RpcError::Unreachable { .. } | RpcError::TimedOut))).then_some(master)
    });
    join_all(pings).await.into_iter().flatten().next()
}
