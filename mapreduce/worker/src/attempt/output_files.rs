//! Checks the output files of a task that has succeeded, and stores those that it left in `$CHUNKMILL_OUTPUT`.

use std::sync::Arc;

use chunkmill_mapreduce_protocol::failure::{Failure, FailureCause};
use chunkmill_mapreduce_protocol::limits::{MAX_TASK_FILES, MAX_TASK_NAME_BYTES};
use chunkmill_mapreduce_protocol::output_names::{find_clash, flaw_in_name};
use chunkmill_task::protocol::Counters;
use tokio::runtime::Handle;

use super::setup;
use crate::context::AttemptContext;
use crate::process_folder::SIDE_FILES;
use crate::storage::{SideFile, SideFiles};

/// Stores the task's side files, and adds them to its `files` and its `counters`. Under `--each-file`, it returns the
/// index of the input that each came from. `None` means that the attempt was killed meanwhile.
pub fn store_side_files(
    attempt: &AttemptContext,
    files: &mut Vec<String>,
    counters: &mut Counters,
) -> Result<Option<Vec<u32>>, Failure> {
    let is_by_source = attempt.description.spec.options.each_file.is_some();
    let (from, to) = (setup::results_folder(attempt).join(SIDE_FILES), attempt.folder.join("side-files"));
    let Some(side_files) = SideFiles::take(&from, to, is_by_source, MAX_TASK_FILES + 1)? else {
        return Ok(Some(Vec::new()));
    };
    files.extend(side_files.files.iter().map(|file| file.name().to_owned()));
    check(attempt, files, &side_files.files).map_err(|message| Failure::new(FailureCause::Job, message))?;
    let sources = side_files.files.iter().filter(|_| is_by_source).map(SideFile::source).collect::<Option<_>>();
    let sources = sources.ok_or_else(|| Failure::misbehaved("it left a file that comes from no input"))?;

    let written = counters.entry("task".to_owned()).or_default().entry("output_bytes".to_owned()).or_default();
    *written = side_files.files.iter().fold(*written, |sum, file| sum.saturating_add_unsigned(file.bytes));
    let store = attempt.worker.storage.store(&attempt.description, attempt.id, Arc::new(side_files));
    Handle::current().block_on(attempt.control.unless_killed(store)).transpose().map(|done| done.map(|()| sources))
}

/// `names` are those of all the task's files, with the side files last.
fn check(attempt: &AttemptContext, names: &[String], side_files: &[SideFile]) -> Result<(), String> {
    if names.len() > MAX_TASK_FILES || names.iter().map(String::len).sum::<usize>() > MAX_TASK_NAME_BYTES {
        let is_by_file = attempt.description.spec.options.each_file.is_some();
        let remedy = if is_by_file { "lower --files-per-task" } else { "lower --split-size, or use more reducers" };
        return Err(format!(
            "it writes more than {MAX_TASK_FILES} files, or more than {} MiB of names, which is the limit; {remedy}",
            MAX_TASK_NAME_BYTES >> 20
        ));
    }
    if let Some((name, flaw)) = side_files.iter().find_map(|file| Some((file.name(), flaw_in_name(file.name())?))) {
        return Err(format!("it wrote {name:?} into the output, but {flaw}; choose another name"));
    }
    let Some((first, second)) = find_clash(names.iter().map(String::as_str)) else { return Ok(()) };
    let input = |index: usize| {
        let source = side_files.get(index.checked_sub(names.len() - side_files.len())?)?.source()?;
        Some(&attempt.inputs().get(source as usize)?.piece.path)
    };
    let name = &names[first];
    Err(match input(first).zip(input(second)) {
        Some((a, b)) => format!("the commands for {a} and {b} both wrote {name:?}; give each file a name of its own"),
        None => format!("it wrote {name:?} into the output, where a part file takes that name; choose another"),
    })
}
