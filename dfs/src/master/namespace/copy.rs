//! Copies, which share their chunks. A tree is built in a hold, a step at a time, and appears whole.

use std::time::Duration;

use super::{
    Namespace, STEP_BUDGET,
    edit::check_reach,
    inode::{File, Inode},
};
use crate::{DfsPath, EntryKind, Hidden, HoldId, IfExists, Place, Refusal, protocol::CopyProgress};

/// How long a half-made copy waits for its next step.
const STEP_LEASE: Duration = Duration::from_secs(120);

impl Namespace {
    pub fn copy_file(&mut self, from: &Place, to: &Place, if_exists: IfExists) -> Result<(), Refusal> {
        let file = self.find_file(from)?;
        self.check_transfer(from, to, if_exists)?;
        self.add_copy(to, file);
        Ok(())
    }

    /// Takes the first or the next step of a copy, and says how far it came unless it is finished.
    pub fn copy(
        &mut self,
        owner: &str,
        from: &Place,
        to: &Place,
        if_exists: IfExists,
        progress: Option<CopyProgress>,
    ) -> Result<Option<CopyProgress>, Refusal> {
        if matches!(self.check_transfer(from, to, if_exists)?, Inode::File(_)) {
            return self.copy_file(from, to, if_exists).map(|()| None);
        }
        let (hold, after) = match progress {
            Some(CopyProgress { hold, after }) if to.hold != Some(hold) => (hold, Some(after)),
            Some(_) => return Err(Refusal::Invalid("a copy cannot end in its own hold".to_owned())),
            None => (self.create_hold(owner, None), None),
        };
        self.set_hold_expiry(hold, Some(self.now + STEP_LEASE))?;
        if let Some(after) = self.copy_step(from, hold, after.as_ref())? {
            return Ok(Some(CopyProgress { hold, after }));
        }
        // The source may have been deeper during earlier steps than it is now.
        check_reach(&to.path, self.tree.reach(&self.find(&hold.into())?))?;
        let root = self.take_hold(hold).ok_or(Refusal::HoldGone(hold))?;
        self.attach(to, Inode::Folder(root));
        Ok(None)
    }

    fn copy_step(&mut self, from: &Place, hold: HoldId, after: Option<&DfsPath>) -> Result<Option<DfsPath>, Refusal> {
        let step = self.gather(from, Hidden::Include, after, STEP_BUDGET, Inode::weight, |path, inode| {
            Some((DfsPath::root().child(path.relative_to(&from.path)?), inode.clone()))
        })?;
        for (path, inode) in step.items {
            let target = Place::in_hold(hold, path);
            match inode {
                Inode::Folder(_) => self.make_folders(&target)?,
                Inode::File(file) => {
                    self.check_target(&target, EntryKind::File, IfExists::Refuse)?;
                    self.add_copy(&target, file);
                }
            }
        }
        Ok(step.next)
    }

    fn add_copy(&mut self, to: &Place, mut file: File) {
        file.modified = self.now;
        self.add_file(to, file);
    }
}
