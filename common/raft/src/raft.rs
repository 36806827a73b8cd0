//! The types that openraft logs and sends. Commands are encoded, so none of them depends on the state machine's type.

use std::net::{Ipv4Addr, SocketAddr};

use bytes::Bytes;
use chunkmill_common::codec::Format;
use chunkmill_common::identity::MasterAddress;
use chunkmill_common::rpc::RequestId;
use chunkmill_state::{LeaderEpoch, Time, TooOld};
use serde::{Deserialize, Serialize};

openraft::declare_raft_types!(
    pub(super) Types:
        D = Proposal,
        R = ApplyOutcome,
        NodeId = MemberId,
        Node = RaftMember,
        SnapshotData = tokio::fs::File,
        AsyncRuntime = crate::runtime::Runtime,
);

/// Identifies one copy of the log. A master that loses its copy comes back under a new id, since it no longer knows
/// which votes and entries it acknowledged under the old one.
pub(super) type MemberId = u64;
pub(super) type Raft = openraft::Raft<Types>;
pub(super) type RaftEntry = openraft::Entry<Types>;
pub(super) type LogId = openraft::LogId<MemberId>;
pub(super) type Vote = openraft::Vote<MemberId>;
pub(super) type Metrics = openraft::RaftMetrics<MemberId, RaftMember>;
pub(super) type StoredMembership = openraft::StoredMembership<MemberId, RaftMember>;
pub(super) type SnapshotMeta = openraft::SnapshotMeta<MemberId, RaftMember>;
pub(super) type StorageError = openraft::StorageError<MemberId>;

/// A master as the log knows it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct RaftMember(pub MasterAddress);

impl RaftMember {
    /// The address in this master's own configuration wins over the logged one, so that a master can be moved.
    pub fn resolve<'a>(&'a self, configured: &'a [MasterAddress]) -> &'a MasterAddress {
        configured.iter().find(|master| master.name == self.0.name).unwrap_or(&self.0)
    }
}

impl Default for RaftMember {
    fn default() -> Self {
        Self(MasterAddress { name: String::new(), address: SocketAddr::new(Ipv4Addr::LOCALHOST.into(), 0) })
    }
}

/// One entry of the log.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Proposal {
    /// A leader's first entry, with the magic and version of the commands that it will log.
    Era { machine: [u8; Format::HEADER_BYTES], time_ms: u64, era: u64 },
    /// A batch as version 1 logged it.
    BatchV1 { epoch: LeaderEpoch, time_ms: u64, commands: Vec<LoggedCommand> },
    /// Commands that share one sync. They are skipped if another era has begun since they were accepted. `digest` is
    /// the digest of the leader's state before them.
    Batch { epoch: LeaderEpoch, time: Time, digest: u64, commands: Vec<LoggedCommand> },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct LoggedCommand {
    pub id: Option<RequestId>,
    pub random: u64,
    pub command: Bytes,
}

impl LoggedCommand {
    /// The approximate number of bytes that it takes in the log.
    pub fn size(&self) -> usize {
        self.command.len() + 32
    }
}

/// The approximate number of bytes that an entry takes in the log.
pub(super) fn size_of_entry(payload: &openraft::EntryPayload<Types>) -> usize {
    match payload {
        openraft::EntryPayload::Normal(Proposal::Batch { commands, .. } | Proposal::BatchV1 { commands, .. }) => {
            64 + commands.iter().map(LoggedCommand::size).sum::<usize>()
        }
        _ => 64,
    }
}

/// What applying an entry gives its proposer.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum ApplyOutcome {
    Nothing,
    Era(LeaderEpoch),
    Answers(Vec<Result<Bytes, TooOld>>),
}

/// How a member got its id.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) enum MemberOrigin {
    Founder { salt: u32 },
    Joiner(MemberId),
}

impl MemberOrigin {
    pub fn id(self, name: &str) -> MemberId {
        match self {
            Self::Founder { salt } => u64::from(salt) << 32 | u64::from(crc32fast::hash(name.as_bytes())),
            Self::Joiner(id) => id,
        }
    }
}
