//! Downloading a backup of the metadata from the leader.

use chunkmill_common::codec::Format;
use chunkmill_common::identity::Role;
use chunkmill_common::rpc::Protocol;
use chunkmill_dfs_state::Refusal;
use serde::{Deserialize, Serialize};

use crate::ErrorText;

/// The leader answers with a stream: a [`BackupHeader`], and then the bytes of the backup.
pub struct BackupProtocol;

impl Protocol for BackupProtocol {
    const FORMAT: Format = Format::protocol("backup protocol", *b"CMmb");
    const CALLERS: &'static [Role] = &[Role::Master, Role::Admin];
    type Request = ();
    type Response = ();
}

/// The length of the backup, or why there is none.
pub type BackupHeader = Result<u64, BackupError>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum BackupError {
    #[error(transparent)]
    Refused(Refusal),
    /// The leader could not write the snapshot to its own disk.
    #[error(transparent)]
    Export(ErrorText),
}
