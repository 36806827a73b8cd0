//! Walks the groups of a reduce for a job that pulls them, and leaves the place of each where the worker finds it.

use crate::error::Result;
use crate::protocol::{Fault, Phase, SkippedRecord};
use crate::shuffle::ReduceInput;
use crate::task::{Choice, RecordSelector, Task};

/// Opens the groups that the task's selection lets through, and saves those that it skips.
pub struct GroupCursor {
    task: Task,
    /// Absent once it is finished.
    selector: Option<RecordSelector>,
    number: u64,
    reads_ahead: bool,
    as_text: fn(&[u8]) -> String,
}

impl GroupCursor {
    /// `reads_ahead` says that the job may take more groups before it fails on one. `as_text` shows a payload.
    pub fn new(task: &Task, reads_ahead: bool, as_text: fn(&[u8]) -> String) -> Self {
        let selector = Some(RecordSelector::new(task, "reduce"));
        Self { task: task.clone(), selector, number: 0, reads_ahead, as_text }
    }

    /// Opens the next group, and returns the bytes that its records share.
    #[inline]
    pub fn next<'a>(&mut self, input: &'a mut ReduceInput) -> Result<Option<&'a [u8]>> {
        let progress = self.task.shared_progress();
        progress.set_phase(if self.reads_ahead { Phase::Script } else { Phase::Engine });
        while let Some(selector) = &mut self.selector
            && !selector.is_past(self.number)
            && input.next_group()?
        {
            self.number += 1;
            match selector.choose(self.number - 1) {
                Choice::Take => {
                    if selector.is_careful() {
                        progress.set_key(input.shown_key().as_bytes());
                    }
                    progress.set_record(self.number - u64::from(!self.reads_ahead), 0, 0);
                    progress.set_phase(if self.reads_ahead { Phase::Script } else { Phase::Record });
                    return Ok(Some(input.group()));
                }
                Choice::Pass => {}
                Choice::Skip => {
                    self.task.note_skipped(SkippedRecord::Key(input.shown_key()));
                    while let Some(payload) = input.next_payload()? {
                        selector.save((self.as_text)(payload).as_bytes())?;
                    }
                }
            }
        }
        Ok(None)
    }

    /// Stores the groups that were skipped.
    pub fn finish(&mut self) -> Result<(), Fault> {
        self.selector.take().map_or(Ok(()), RecordSelector::finish)
    }
}
