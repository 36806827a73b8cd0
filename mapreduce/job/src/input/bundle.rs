//! Small files that follow each other in a task's input, which the worker supplies as one stream.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufReader, Read};
use std::ops::Range;

use crate::Task;
use crate::protocol::{Fault, Piece, Reply, Request};

pub(super) struct Bundles {
    /// The pieces that have yet to be read, of each bundle.
    waiting: VecDeque<Range<u32>>,
    /// Of the first bundle, once it has been asked for.
    stream: Option<BufReader<File>>,
}

impl Bundles {
    pub fn new(task: &Task, pieces: &[Piece]) -> Self {
        let (spec, most_bytes) = (task.spec(), 4 * task.budget().io_bytes as u64);
        let fits = |(index, piece): &(u32, &Piece)| {
            let is_whole = piece.start == 0 && piece.end >= piece.file_bytes;
            is_whole && piece.file_bytes <= most_bytes && spec.selection.skip_pieces.binary_search(index).is_err()
        };
        let mut waiting = VecDeque::<Range<u32>>::new();
        // Local files are opened one by one in any case.
        for (index, _) in (0..).zip(pieces).filter(|piece| !spec.local && fits(piece)) {
            match waiting.back_mut() {
                Some(bundle) if bundle.end == index => bundle.end += 1,
                _ => waiting.push_back(index..index + 1),
            }
        }
        waiting.retain(|bundle| bundle.len() > 1);
        Self { waiting, stream: None }
    }

    /// The bytes of a piece's file, if it is in a bundle. Pieces must be taken in order.
    pub fn take(&mut self, task: &Task, index: u32, piece: &Piece) -> Result<Option<Vec<u8>>, Fault> {
        let Some(bundle) = self.waiting.front_mut().filter(|bundle| bundle.start == index) else { return Ok(None) };
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => match task.ask(Request::ReadFiles { pieces: bundle.clone() })? {
                (Reply::Stream { .. }, Some(file)) => BufReader::with_capacity(task.budget().io_bytes, file),
                _ => return Err(task.fail(Fault::Worker)),
            },
        };
        let mut bytes = vec![0; piece.file_bytes as usize];
        stream.read_exact(&mut bytes).map_err(|_| task.fail(Fault::Worker))?;
        task.consume(bytes.len());
        bundle.start += 1;
        if self.waiting.pop_front_if(|bundle| bundle.start == bundle.end).is_none() {
            self.stream = Some(stream);
        }
        Ok(Some(bytes))
    }
}
