//! Prints what the operations on a cluster report while they run.

use std::path::Path;

use chunkmill_cluster_admin::Notice;
use chunkmill_common::shell::quote;
use chunkmill_common::units::{count, time};

use crate::cli::{ClusterOption, note};

pub fn print(notice: Notice) {
    note(match notice {
        Notice::NodeRunsAsRoot => {
            "This node runs tasks as root, so any job can change this machine; give it an account of its own".to_owned()
        }
        Notice::DaemonStarted { role, folder, start_command } => {
            format!("The {role} logs to {}/log. After a reboot, run: {start_command}", folder.display())
        }
        Notice::UsableWithoutAllMasters => {
            "A majority of the masters and all nodes run, so the cluster can be used.".to_owned()
        }
        Notice::RestartNeeded { member } => {
            format!("{member} is running, and keeps its rack, slots, memory and capacity until it restarts")
        }
        Notice::FormerLogKept { folder } => format!("The former metadata is in {}", folder.display()),
        Notice::AdminEnrolled { name, folder } => {
            format!("You are the admin {name}, with credentials in {}", folder.display())
        }
        Notice::LogDamaged { folder, reason } => {
            format!("The metadata in {} cannot be used: {reason}", folder.display())
        }
        Notice::CopyUnknown { node, reason } => format!("{node} may have a later copy, but: {reason}"),
        Notice::CopyFound { node, changed } => format!("{node} has a copy, last changed at {}", time(changed)),
        Notice::CopyTruncated { node, reason } => format!("The end of the copy on {node} cannot be used: {reason}"),
        Notice::CopyDamaged { node, reason } => format!("The copy on {node} cannot be used: {reason}"),
        Notice::MetadataChosen { member, changed } => {
            format!("Using the metadata of {member}, last changed at {}", time(changed))
        }
        Notice::S3SecretsLost { keys, owners } => format!(
            "The secrets of {} are lost. Issue new keys with \"chunkmill s3 key\" for: {}",
            count(keys, "S3 key"),
            owners.join(", ")
        ),
    });
}

/// Says how to use the cluster in `folder`, which is absolute, if commands would not find it by themselves.
pub fn explain_use(folder: &Path, cluster: &ClusterOption) {
    let found = cluster.choose().ok().and_then(|found| std::path::absolute(found.folder).ok());
    if found.as_deref() != Some(folder) {
        note(format_args!("To use it: export CHUNKMILL_CLUSTER={}", quote(&folder.to_string_lossy())));
    }
}
