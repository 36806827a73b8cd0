//! The namespace as the workspace of a cluster's jobs.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use chunkmill_dfs_state::{HoldId, IfExists, Namespace, Place, Refusal, Removal};

use crate::hold::{ATTEMPTS, COLLECTION, INPUTS, attempt_place, collected, place};
use crate::{Inputs, JobFile, OutputCommitter, OutputState, SUCCESS_FILE, output_quota};

const STAGE_ATTRIBUTE: &str = "pipeline-stage";

fn to_message(refusal: Refusal) -> String {
    refusal.to_string()
}

fn remove_if_there(namespace: &mut Namespace, place: Result<Place, String>) {
    let _missing = place.map(|place| namespace.remove(&place, Removal::default().recursive(true)));
}

/// A job that has ended keeps none of the tree's bytes alive, so that removing its input frees the space.
pub(crate) fn unpin_stored_files(namespace: &mut Namespace, hold: Option<HoldId>, inputs: &Inputs) {
    remove_if_there(namespace, place(hold, INPUTS));
    inputs.stored_shipped_files().for_each(|(pin, _)| remove_if_there(namespace, Ok(pin.place(hold))));
}

impl OutputCommitter for Namespace {
    fn inspect_output(&self, output: &str) -> OutputState {
        let kind = |path: &str| Some(self.stat(&place(None, path).ok()?).ok()?.kind);
        let folder = place(None, output).ok();
        OutputState {
            kind: kind(output),
            is_empty: folder.as_ref().is_none_or(|folder| self.names(folder, "").next().is_none()),
            is_finished: kind(&format!("{output}/{SUCCESS_FILE}")).is_some(),
            mark: folder.and_then(|folder| self.attribute(&folder, STAGE_ATTRIBUTE).ok()?),
        }
    }

    fn check_parents(&self, path: &str) -> Result<(), String> {
        self.can_create_folder(&place(None, path)?, IfExists::ReplaceAnything).map_err(to_message)
    }

    fn check_merge(&self, hold: Option<HoldId>, output: &str, names: (&[String], &[String])) -> Result<(), String> {
        if self.has_quotas() { output_quota::check_merge(self, hold, output, names) } else { Ok(()) }
    }

    fn reuse(&mut self, hold: Option<HoldId>, path: &str, stamp: u128, name: &str) -> Result<(), String> {
        let source = place(None, path)?;
        if JobFile::from(self.describe(&source).map_err(to_message)?).stamp != stamp {
            return Err("it has just been changed".to_string());
        }
        self.copy_file(&source, &collected(hold, name)?, IfExists::Refuse).map_err(to_message)
    }

    fn collect(&mut self, hold: Option<HoldId>, attempt_folder: &str, name: &str) -> Result<(), String> {
        self.rename(&attempt_place(hold, attempt_folder, name)?, &collected(hold, name)?, IfExists::Refuse)
            .map_err(to_message)
    }

    fn withdraw(&mut self, hold: Option<HoldId>, name: &str) {
        for name in core::iter::successors(Some(name), |name| Some(name.rsplit_once('/')?.0)) {
            let Ok(place) = collected(hold, name) else { return };
            let occupied = self.stat(&place).is_ok_and(|entry| entry.is_folder())
                && self.usage(&place).is_ok_and(|usage| usage.files > 0);
            if occupied || Namespace::remove(self, &place, Removal::default().recursive(true)).is_err() {
                return;
            }
        }
    }

    fn seal(&mut self, hold: Option<HoldId>, mark: Option<Vec<u8>>) -> Result<(), String> {
        self.create_empty_file(&collected(hold, SUCCESS_FILE)?, IfExists::ReplaceFile).map_err(to_message)?;
        self.set_attribute(&place(hold, COLLECTION)?, STAGE_ATTRIBUTE, mark).map_err(to_message)
    }

    fn publish(&mut self, hold: Option<HoldId>, name: Option<&str>, to: &str, replace: bool) -> Result<(), String> {
        let if_exists = if replace { IfExists::ReplaceAnything } else { IfExists::Refuse };
        // A name is published only in a merge, which has been checked as a whole.
        let rename = if name.is_some() { Self::rename_past_quotas } else { Self::rename };
        rename(self, &collected(hold, name.unwrap_or_default())?, &place(None, to)?, if_exists).map_err(to_message)
    }

    fn remove(&mut self, path: &str) {
        remove_if_there(self, place(None, path));
    }

    fn set_mark(&mut self, folder: &str, mark: Vec<u8>) -> Result<(), String> {
        self.set_attribute(&place(None, folder)?, STAGE_ATTRIBUTE, Some(mark)).map_err(to_message)
    }

    fn clear(&mut self, hold: Option<HoldId>) {
        if hold.is_some() {
            [COLLECTION, ATTEMPTS].into_iter().for_each(|folder| remove_if_there(self, place(hold, folder)));
        }
    }

    fn close(&mut self, hold: Option<HoldId>, replayable: Option<&Inputs>) {
        let Some(id) = hold else { return };
        let Some(inputs) = replayable else { return self.drop_hold(id) };
        self.clear(hold);
        unpin_stored_files(self, hold, inputs);
        let _gone_already = self.set_hold_expiry(id, Some(self.uptime() + self.policy().trash_for));
    }
}
