//! Finds the record on which a task failed, and its line number. Only a failure pays for counting lines.

use std::time::{Duration, Instant};

use crate::error::Result;
use crate::formats::{self, InputChoices, InputOptions};
use crate::input::MapInput;
use crate::job_registry::PreparedJob;
use crate::protocol::{FileSplit, RecordPreview, Selection};
use crate::raw::JobSetup;
use crate::task::Task;

const SHOWN_BYTES: usize = 200;
/// A split may lie terabytes into its file. The line number is left out if counting takes longer.
const COUNTING_TIME: Duration = Duration::from_secs(10);

/// The first record that `records` gives, of these file splits.
pub(super) fn find(
    task: &Task,
    prepared: &PreparedJob,
    mut records: MapInput,
    file_splits: &[FileSplit],
) -> Result<Option<RecordPreview>> {
    if prepared.input_format.records_are_files() {
        return Ok(None);
    }
    let Some(block) = records.next_block()? else { return Ok(None) };
    let Some(record) = block.records().next() else { return Ok(None) };
    let mut bytes = Vec::new();
    record.write_text(&mut bytes)?;
    let mut text = String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN_BYTES + 4)]).into_owned();
    if text.len() > SHOWN_BYTES {
        text.replace_range(text.floor_char_boundary(SHOWN_BYTES).., "...");
    }
    let (path, offset) = (record.path().to_owned(), record.offset());
    let line = line_number(task, &prepared.plan, file_splits, block.file_split, (&path, offset)).ok().flatten();
    Ok(Some(RecordPreview { path, offset, line, text }))
}

/// Reads the file split's file from its start as plain lines, whatever the job's format. `None` if it has no lines.
fn line_number(
    task: &Task,
    plan: &JobSetup,
    file_splits: &[FileSplit],
    index: u32,
    place: (&str, u64),
) -> Result<Option<u64>> {
    let mut spec = task.spec().clone();
    spec.selection = Selection { skip_file_splits: (0..index).collect(), ..Selection::default() };
    let options = InputOptions { encoding: plan.input.encoding.clone(), ..InputOptions::default() };
    let (text, counting) = (formats::input_format(&options, &InputChoices::default())?, task.helper(spec)?);

    let mut file_splits = file_splits[..=index as usize].to_vec();
    let file_split = &mut file_splits[index as usize];
    (file_split.start, file_split.end) = (0, file_split.file_bytes);
    let (mut records, started) = (MapInput::new(&counting, text, &file_splits), Instant::now());
    let ((path, offset), mut lines) = (place, 0);
    while let Some(block) = records.next_block()? {
        task.progress();
        for line in block.records().filter(|line| line.path() == path) {
            if line.offset() > offset {
                return Ok(Some(lines));
            }
            lines += 1;
        }
        if started.elapsed() > COUNTING_TIME {
            return Ok(None);
        }
    }
    Ok(Some(lines).filter(|&lines| lines > 0))
}
