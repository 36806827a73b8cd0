//! Maintenance requests from administrators to the leader: settings, drains, balancing, disks and the audit log.

use chunkmill_common::codec::Format;
use chunkmill_common::identity::Role;
use chunkmill_common::io_error::IoError;
use chunkmill_common::rpc::Protocol;
use chunkmill_dfs_state::{AdminOperation, AuditFilter, AuditPage, DrainState, Refusal};
use serde::{Deserialize, Serialize};

use crate::ErrorText;

pub struct MaintenanceProtocol;

impl Protocol for MaintenanceProtocol {
    const FORMAT: Format = Format::protocol("maintenance protocol", *b"CMup");
    const CALLERS: &'static [Role] = &[Role::Master, Role::Admin];
    type Request = MaintenanceRequest;
    type Response = Result<MaintenanceResponse, Refusal>;
}

/// From the leader to a node: use the disk at this path, whatever became of its label.
pub struct UseDiskProtocol;

impl Protocol for UseDiskProtocol {
    const FORMAT: Format = Format::protocol("disk protocol", *b"CMdi");
    const CALLERS: &'static [Role] = &[Role::Master];
    type Request = String;
    type Response = Result<(), UseDiskError>;
}

/// Why a node does not use a disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum UseDiskError {
    #[error("its disks are {}; to add another, list it in daemon.toml and restart the node", listed.join(", "))]
    NotListed { listed: Vec<String> },
    #[error("the disk that was there still hangs; restart the node to let go of it")]
    StillHangs,
    /// The disk could not be labelled or scanned.
    #[error(transparent)]
    Attach(IoError),
    /// The disk is attached, and its status shows this problem.
    #[error(transparent)]
    Unhealthy(ErrorText),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MaintenanceRequest {
    Operate(AdminOperation),
    DrainProgress(String),
    BalanceProgress,
    UseDisk {
        node: String,
        path: String,
    },
    /// Asks for the records that follow the id `after`.
    Audit {
        filter: AuditFilter,
        after: u64,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MaintenanceResponse {
    Done,
    Drain(DrainProgress),
    Balance(BalanceProgress),
    Audit(AuditPage),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DrainProgress {
    /// Absent if the node is not being drained.
    pub departure: Option<DrainState>,
    pub bytes: u64,
    /// Replicas that are on their way, or wait only for their turn.
    pub moving: u64,
    /// What blocks the other replicas, each with the number of replicas that it blocks.
    pub blockers: Vec<(DrainBlocker, u64)>,
}

/// Why a drain cannot go on, for now or until someone acts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DrainBlocker {
    TooFewNodes {
        copies: u8,
        nodes: u32,
    },
    NoSpace,
    SafeMode,
    /// No good replica is left anywhere.
    Damaged,
    CopiesFail,
    /// The node is down, and may have what these chunks lack.
    Down,
    OpenWrite,
    /// Another holder is away, and is waited for until `repair-after`.
    AbsentHolder,
    /// Running jobs have tasks or map outputs there.
    Jobs,
}

impl DrainBlocker {
    /// Whether it lasts until someone acts.
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::TooFewNodes { .. } | Self::NoSpace | Self::SafeMode | Self::Damaged | Self::Down)
    }
}

/// The counts are of the present leader's latest balancing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BalanceProgress {
    pub running: bool,
    pub moved_replicas: u64,
    pub moved_bytes: u64,
    /// The moves of the last pass that failed.
    pub failed: u64,
}
