//! Finds the record on which a task failed, and its line number. Only a failure pays for counting lines.

use std::time::{Duration, Instant};

use super::Task;
use crate::Result;
use crate::input::{Framing, Source};
use crate::program::Prepared;
use crate::protocol::{Excerpt, Format, Input, Piece, Selection, Vitals};
use crate::raw::Plan;

const SHOWN_BYTES: usize = 200;
/// A split may lie terabytes into its file. The line number is left out if counting takes longer.
const COUNTING_TIME: Duration = Duration::from_secs(10);

/// The first record that `source` gives, of these pieces.
pub(super) fn find(task: &Task, prepared: &Prepared, mut source: Source, pieces: &[Piece]) -> Result<Option<Excerpt>> {
    if prepared.plan.format() == Format::WholeFile {
        return Ok(None);
    }
    let Some(block) = source.next_block()? else { return Ok(None) };
    let Some(record) = block.records().next() else { return Ok(None) };
    let mut bytes = Vec::new();
    record.write_text(&mut bytes)?;
    let mut text = String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN_BYTES + 4)]).into_owned();
    if text.len() > SHOWN_BYTES {
        text.replace_range(text.floor_char_boundary(SHOWN_BYTES).., "...");
    }
    let (path, offset) = (record.path().to_owned(), record.offset());
    let line = line_number(task, &prepared.plan, pieces, block.piece(), (&path, offset)).ok().flatten();
    Ok(Some(Excerpt { path, offset, line, text }))
}

/// Reads the piece's file from its start as plain lines, whatever the job's format. `None` if it has no lines.
fn line_number(task: &Task, plan: &Plan, pieces: &[Piece], index: u32, place: (&str, u64)) -> Result<Option<u64>> {
    let mut spec = task.spec().clone();
    spec.selection = Selection { skip_pieces: (0..index).collect(), ..Selection::default() };
    let framing = Framing::new(&Plan::reading(Input { encoding: plan.input.encoding.clone(), ..Input::default() }))?;
    let counting = Task::new(spec, Vitals::create()?, task.0.host.clone(), task.0.folder.clone());

    let mut pieces = pieces[..=index as usize].to_vec();
    let piece = &mut pieces[index as usize];
    (piece.start, piece.end) = (0, piece.file_bytes);
    let (mut source, started) = (Source::new(&counting, &framing, &pieces), Instant::now());
    let ((path, offset), mut lines) = (place, 0);
    while let Some(block) = source.next_block()? {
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
