//! An administrator changes quotas while the clients race, and the oracle checks every answer against them.

use chunkmill_dfs::{DfsPath, Refusal};
use chunkmill_dfs_state::{Change, DfsAnswer, DfsCommand, Quota};

use super::clients::FOLDERS;
use super::{Checked, Event, World};

impl World {
    pub(super) fn change_quota(&mut self) {
        if !self.is_fault_phase() {
            return;
        }
        let pause_ms = self.rng.u64(..2500);
        self.after(pause_ms, Event::ChangeQuota);
        let path = DfsPath::parse(FOLDERS[self.rng.usize(..FOLDERS.len())]).expect("the path is sound");
        let change = match self.rng.u8(..6) {
            0 => Change::ClearQuota { path, space: true, files: true },
            _ => Change::SetQuota {
                path,
                quota: Quota { space: Some(self.rng.u64(..500)), files: Some(self.rng.u64(1..5)) },
            },
        };
        self.ask(DfsCommand::Change { caller: "admin".to_owned(), change });
    }

    /// Checks the first answer to a command, before the oracle records it: a quota must refuse the command if it would
    /// raise a folder's use beyond a limit, and only then.
    pub(super) fn check_quota_answer(&mut self, command: &DfsCommand, answer: &DfsAnswer) -> Checked {
        let (before, is_refused) = (&self.oracle.files, answer.as_ref().is_err_and(Refusal::is_over_quota));
        if !is_refused && (answer.is_err() || before.quotas.is_empty()) {
            return Ok(());
        }
        let mut after = before.clone();
        after.apply(command, &self.contents);
        let is_over = before.quotas.iter().any(|(folder, quota)| {
            let (old, new) = (before.use_of(folder), after.use_of(folder));
            (new.space > old.space && quota.space.is_some_and(|limit| new.space > limit))
                || (new.files > old.files && quota.files.is_some_and(|limit| new.files > limit))
        });
        if is_over != is_refused {
            return Err(format!("{command:?} got {answer:?} under the quotas {:?}", before.quotas));
        }
        match command {
            _ if !is_refused => {}
            DfsCommand::Commit(_) | DfsCommand::CommitAndOpen(..) => self.count("write over quota"),
            DfsCommand::CommitPack(_) => self.count("pack over quota"),
            _ => self.count("move or copy over quota"),
        }
        Ok(())
    }

    /// The namespace must list the quotas that were set, each with the use that the oracle counts.
    pub(super) fn check_quota_use(&self) -> Checked {
        let told = &self.oracle.files;
        let expected =
            Vec::from_iter(told.quotas.iter().map(|(path, quota)| (path.clone(), *quota, told.use_of(path))));
        let found = Vec::from_iter(self.namespace().quotas().map(|status| (status.path, status.quota, status.used)));
        if found == expected { Ok(()) } else { Err(format!("the quotas are {found:?}, and should be {expected:?}")) }
    }
}
