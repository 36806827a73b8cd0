//! Checks that the audit log has each change that a client was told of, once and in order, whatever became of leaders.

use chunkmill_dfs_state::{AuditFilter, Change, DfsCommand};

use super::{Checked, World};

/// The paths for which a client's command is recorded, if it succeeds.
pub(super) fn audited_paths(command: &DfsCommand) -> Vec<String> {
    let path = match command {
        DfsCommand::CommitPack(pack) => return pack.files.iter().map(|file| file.path.to_string()).collect(),
        DfsCommand::Commit(commit) | DfsCommand::CommitAndOpen(commit, _) => &commit.target.place.path,
        DfsCommand::Change { change, .. } => match change {
            Change::Rename { to, .. } | Change::Copy { to, .. } => &to.path,
            Change::Remove { place, .. } | Change::SetReplicas { place, .. } => &place.path,
            Change::SetQuota { path, .. } | Change::ClearQuota { path, .. } => path,
            _ => return Vec::new(),
        },
        _ => return Vec::new(),
    };
    vec![path.to_string()]
}

impl World {
    pub(super) fn check_audit_log(&self) -> Checked {
        let records = self.masters.log.machine().audit().page(&AuditFilter::default(), 0).records;
        let found = Vec::from_iter(records.into_iter().filter_map(|record| record.event.path));
        let told = &self.oracle.files.audited;
        if found == *told { Ok(()) } else { Err(format!("the audit log has {found:?}, and should have {told:?}")) }
    }
}
