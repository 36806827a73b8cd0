//! What the job table does to a file system, so that the same rules hold in the DFS and under `--local`.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use chunkmill_dfs_state::{EntryKind, HoldId};
use serde::{Deserialize, Serialize};

use crate::{Inputs, PublishMode};

pub const SUCCESS_FILE: &str = "_SUCCESS";

/// Everything about an output path that decides whether, and how, a job may write there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputState {
    pub kind: Option<EntryKind>,
    pub is_empty: bool,
    /// It holds [`SUCCESS_FILE`].
    pub is_finished: bool,
    /// The encoded `StageMark` that a pipeline stage stored on the folder.
    pub mark: Option<Vec<u8>>,
}

/// A file system in which each job has a private folder, like Hadoop's `OutputCommitter`. Attempts write into folders
/// of their own there. The committed attempts' files move into one folder, the collection, which becomes the output.
///
/// Paths are absolute. An error is the whole message with which the job fails, as the log stores it.
pub trait OutputCommitter {
    fn inspect_output(&self, output: &str) -> OutputState;
    /// Checks that the path's parents allow a folder to be put there. What is at the path itself is ignored.
    fn check_parents(&self, path: &str) -> Result<(), String>;
    /// Checks that the quotas allow removing some names from the output, and replacing others by the collection's.
    fn check_merge(&self, _hold: Option<HoldId>, _output: &str, _names: (&[String], &[String])) -> Result<(), String> {
        Ok(())
    }
    /// Copies the file at `path`, which was seen to have this stamp, into the collection. An error is only the cause.
    fn reuse(&mut self, hold: Option<HoldId>, path: &str, stamp: u128, name: &str) -> Result<(), String>;
    /// Moves a file from an attempt's folder into the collection, unless its name is taken there.
    fn collect(&mut self, hold: Option<HoldId>, attempt_folder: &str, name: &str) -> Result<(), String>;
    /// Removes a file from the collection, if it is there, with the folders that this leaves empty.
    fn withdraw(&mut self, hold: Option<HoldId>, name: &str);
    /// Adds `_SUCCESS` to the collection, and the mark if there is one.
    fn seal(&mut self, hold: Option<HoldId>, mark: Option<Vec<u8>>) -> Result<(), String>;
    /// Moves the collection, or with a name one thing in it, to `to` in one step.
    fn publish(&mut self, hold: Option<HoldId>, name: Option<&str>, to: &str, replace: bool) -> Result<(), String>;
    fn remove(&mut self, path: &str);
    fn set_mark(&mut self, folder: &str, mark: Vec<u8>) -> Result<(), String>;
    /// Removes all that the job's attempts have written. Under `--local` the folder ends with the process, so this does
    /// nothing.
    fn clear(&mut self, _hold: Option<HoldId>) {}
    /// Removes the job's private folder. If the job may be replayed, its uploads stay for a while.
    fn close(&mut self, _hold: Option<HoldId>, _replayable: Option<&Inputs>) {}
}

/// Publishes a sealed collection as the job's output. When it is merged into an existing folder, that gets the mark.
pub(crate) fn publish_staged(
    tree: &mut impl OutputCommitter,
    hold: Option<HoldId>,
    output: &str,
    mode: &PublishMode,
    mark: Option<Vec<u8>>,
) -> Result<(), String> {
    let PublishMode::Merge { removed, replaced } = mode else {
        return tree.publish(hold, None, output, *mode == PublishMode::Replace);
    };
    // Check every destination before anything is moved.
    replaced.iter().try_for_each(|name| tree.check_parents(&format!("{output}/{name}")))?;
    tree.check_merge(hold, output, (removed, replaced))?;
    removed.iter().for_each(|name| tree.remove(&format!("{output}/{name}")));
    replaced.iter().try_for_each(|name| tree.publish(hold, Some(name), &format!("{output}/{name}"), true))?;
    mark.map_or(Ok(()), |mark| tree.set_mark(output, mark))
}

/// Whether `path` is `folder` or lies in it.
pub fn is_within(path: &str, folder: &str) -> bool {
    let mut names = names_in(path);
    names_in(folder).all(|name| names.next() == Some(name))
}

fn names_in(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|name| !matches!(*name, "" | "."))
}
