//! What an operation tells its caller while it runs.

use std::path::PathBuf;
use std::time::SystemTime;

use chunkmill_common::identity::Role;

/// Receives an operation's notices as they happen.
pub type Notify<'a> = &'a dyn Fn(Notice);

/// Something that the operator should know, and that does not end the operation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// A node is about to start as root, so any job can change its machine.
    NodeRunsAsRoot,
    /// A daemon runs in the background, and nothing will start it after a reboot.
    DaemonStarted { role: Role, folder: PathBuf, start_command: String },
    /// A master of a local cluster has not started, but a majority of the masters and all nodes run.
    UsableWithoutAllMasters,
    /// A daemon of a local cluster is running, so changed options reach it only when it restarts.
    RestartNeeded { member: String },
    /// A master's log is being replaced, and the former one has been moved to this folder.
    FormerLogKept { folder: PathBuf },
    /// The caller had no credentials, and has been enrolled as an administrator.
    AdminEnrolled { name: String, folder: PathBuf },
    /// A master's own log cannot be read.
    LogDamaged { folder: PathBuf, reason: String },
    /// A node could not say whether it has a copy of the metadata.
    CopyUnknown { node: String, reason: String },
    /// A node has a copy of the metadata.
    CopyFound { node: String, changed: SystemTime },
    /// Only the start of a node's copy can be read.
    CopyTruncated { node: String, reason: String },
    /// None of a node's copy can be read.
    CopyDamaged { node: String, reason: String },
    /// The recovery goes on from the metadata of this master or node.
    MetadataChosen { member: String, changed: SystemTime },
    /// The secrets of so many S3 keys are lost, and their owners need new keys.
    S3SecretsLost { keys: u64, owners: Vec<String> },
}
