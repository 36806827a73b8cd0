//! A map's input, one record at a time, with the place of each left where the worker finds it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use chunkmill_task::error::Result;
use chunkmill_task::input::MapInput;
use chunkmill_task::protocol::Phase;
use chunkmill_task::raw;
use chunkmill_task::record::{Block, Record};

use super::context::Context;
use super::lent::Lent;

/// Appends the bytes that a source wants of a record.
type CopyRecord = Box<dyn FnMut(&Record, &mut Vec<u8>) -> Result + Send>;

pub struct Records {
    context: Arc<Context>,
    input: Lent<MapInput>,
    copy: CopyRecord,
    /// The block that is being read: its bytes, and each remaining record's extent and offset in its file.
    bytes: Vec<u8>,
    spans: VecDeque<(Range<usize>, u64)>,
    file_split: u32,
    number: u64,
    path: String,
    is_new_path: bool,
}

pub struct NextRecord<'a> {
    pub bytes: &'a [u8],
    pub offset: u64,
    /// Present for the first record of a file.
    pub new_path: Option<&'a str>,
}

impl Records {
    pub fn new(
        context: &Arc<Context>,
        input: Lent<MapInput>,
        copy: impl FnMut(&Record, &mut Vec<u8>) -> Result + Send + 'static,
    ) -> Self {
        let (bytes, spans, path) = Default::default();
        let (context, copy) = (context.clone(), Box::new(copy));
        Self { context, input, copy, bytes, spans, file_split: 0, number: 0, path, is_new_path: false }
    }

    pub fn as_stored(context: &Arc<Context>, input: Lent<MapInput>) -> Self {
        Self::new(context, input, |record, out| {
            out.extend_from_slice(record);
            Ok(())
        })
    }

    #[inline]
    pub fn next(&mut self) -> Result<Option<NextRecord<'_>>> {
        if self.spans.is_empty() {
            self.load()?;
        }
        let Some((extent, offset)) = self.spans.pop_front() else { return Ok(None) };
        if !self.context.reads_ahead {
            raw::shared_progress(&self.context.task).set_record(self.number, self.file_split, offset);
        }
        self.number += 1;
        let new_path = std::mem::take(&mut self.is_new_path).then_some(self.path.as_str());
        Ok(Some(NextRecord { bytes: &self.bytes[extent], offset, new_path }))
    }

    fn load(&mut self) -> Result {
        let Self { context, input, copy, bytes, spans, .. } = self;
        read_block(context, input, Phase::Record, |block| {
            (self.file_split, self.number) = raw::block_start(&block);
            if self.path != block.path() {
                (self.path, self.is_new_path) = (block.path().to_owned(), true);
            }
            bytes.clear();
            raw::for_each_record(&context.task, block, |record| {
                let start = bytes.len();
                copy(&record, bytes).map(|()| spans.push_back((start..bytes.len(), record.offset())))
            })
        })
        .map(drop)
    }
}

/// Hands the next block to `take`, and then leaves the task in `phase` unless it reads ahead.
pub fn read_block<T>(
    context: &Context,
    input: &Lent<MapInput>,
    phase: Phase,
    take: impl FnOnce(Block) -> Result<T>,
) -> Result<Option<T>> {
    let progress = raw::shared_progress(&context.task);
    progress.set_phase(Phase::Engine);
    let taken = input.with(|input| {
        let Some(block) = input.next_block()? else { return Ok(None) };
        let reached = progress.position();
        let taken = take(block)?;
        progress.set_record(reached.record, reached.file_split, reached.offset);
        Ok(Some(taken))
    })?;
    match (context.reads_ahead, &taken) {
        (true, _) => progress.set_phase(Phase::Script),
        (false, Some(_)) => progress.set_phase(phase),
        (false, None) => {}
    }
    Ok(taken)
}
