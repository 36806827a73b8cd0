//! Finding safe places to split a file whose records cannot be recognised from the middle.

use super::framing::Framing;
use super::piece::OpenPiece;
use crate::protocol::{Fault, Piece};
use crate::{Result, Task};

/// Offsets at which records start: one for each `split_bytes`, or for the number of lines that the job gives a task.
pub(crate) fn scan(task: &Task, framing: &Framing, piece: &Piece, split_bytes: u64) -> Result<Vec<u64>, Fault> {
    let mut open = OpenPiece::new(0, &piece.path);
    let opened = open.open(task, framing, piece, None, Vec::new());
    opened
        .and_then(|()| find_cuts(&mut open, framing, split_bytes.max(1)))
        .map_err(|error| open.unreadable(task, error))
}

fn find_cuts(piece: &mut OpenPiece, framing: &Framing, split_bytes: u64) -> Result<Vec<u64>> {
    let Some(open) = piece.open.as_mut().filter(|_| piece.is_plain) else { return Ok(Vec::new()) };
    let (mut cuts, mut records, mut next_multiple) = (Vec::new(), 0u64, split_bytes);
    while let Some((offset, _)) = open.window.next_record(&*open.reader, u64::MAX)? {
        let due = framing.records_per_task.map_or(offset >= next_multiple, |count| records.is_multiple_of(count));
        if due {
            cuts.extend((records > 0).then_some(offset));
            next_multiple = (offset + 1).next_multiple_of(split_bytes);
        }
        records += 1;
    }
    Ok(cuts)
}
