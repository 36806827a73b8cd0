//! The map and reduce loops that drive a typed job.

use super::Job;
use super::emitter::{Emitter, EmitterState};
use super::partitioner::{Partitioner, Partitioning};
use super::payload::{decode_in_place, decode_key};
use super::setup::Setup;
use super::values::Values;
use crate::error::Result;
use crate::input::MapInput;
use crate::output::Output;
use crate::protocol::{JobConfig, Phase, SkippedRecord};
use crate::raw::{JobSetup, MapSink, RawJob};
use crate::shuffle::{ReduceInput, ShuffleRecord};
use crate::task::{Choice, RecordSelector, Task};
use crate::value::{self, render};

struct TypedJob<J: Job> {
    job: J,
    partitioning: Partitioning<J>,
}

pub(crate) fn new_job<J: Job>(options: &JobConfig, plan: &mut JobSetup) -> Result<Box<dyn RawJob>> {
    let mut setup = Setup::new(&options.params, plan);
    let job = J::new(&mut setup)?;
    Ok(Box::new(TypedJob { job, partitioning: setup.finish()? }))
}

impl<J: Job> RawJob for TypedJob<J> {
    fn map(&mut self, task: &Task, input: &mut MapInput, sink: &mut MapSink) -> Result {
        self.job.start(task)?;
        let mut state = EmitterState::new(task, sink, Partitioner::new(&self.partitioning, task.spec()));
        let (shared_progress, whole_blocks) = (task.shared_progress(), input.gives_lines());
        while let Some(block) = input.next_block()? {
            let mut out = Emitter::new(task, sink, &mut state, block.bytes());
            if whole_blocks {
                shared_progress.set_record(block.number, block.file_split, block.batch.offset);
                shared_progress.set_phase(Phase::Block);
                self.job.map_block(block, &mut out)?;
            } else {
                out.map_each(&mut self.job, block)?;
            }
            task.check()?;
            shared_progress.set_phase(Phase::Engine);
        }
        let mut out = Emitter::new(task, sink, &mut state, &[]);
        self.job.end_map(&mut out)?;
        out.flush_batch(true);
        Ok(())
    }

    fn reduce(&mut self, task: &Task, input: &mut ReduceInput, output: &mut Output) -> Result {
        self.job.start(task)?;
        input.show_keys_with(show_key::<J>);
        let (shared_progress, mut selector, mut key) =
            (task.shared_progress(), RecordSelector::new(task, "reduce"), Vec::new());
        for number in 0.. {
            if selector.is_past(number) || !input.next_group()? {
                break;
            }
            match selector.choose(number) {
                Choice::Take => {
                    if selector.is_careful() {
                        shared_progress.set_key(input.shown_key().as_bytes());
                    }
                    shared_progress.set_record(number, 0, 0);
                    shared_progress.set_phase(Phase::Record);
                    self.job.reduce(
                        decode_in_place::<J::Key<'_>>(input.copy_key(&mut key))?,
                        Values::new(task, input),
                        output,
                    )?;
                    task.check()?;
                    shared_progress.set_phase(Phase::Engine);
                }
                Choice::Pass => {}
                Choice::Skip => save_group::<J>(task, input, &mut selector)?,
            }
        }
        selector.finish()?;
        self.job.end_reduce(output)
    }
}

fn key_text<J: Job>(sort: &[u8]) -> Result<Vec<u8>> {
    let (mut packed, mut text) = (Vec::new(), Vec::new());
    value::pack(&decode_key::<J::Key<'_>>(sort, &mut Vec::new())?, &mut packed)?;
    render::text_of_one(&packed, &mut text).map(|()| text)
}

fn show_key<J: Job>(record: ShuffleRecord) -> String {
    String::from_utf8_lossy(key_text::<J>(record.sort).as_deref().unwrap_or(record.sort)).into_owned()
}

/// Saves a bad key with each of its values, as text.
fn save_group<J: Job>(task: &Task, input: &mut ReduceInput, selector: &mut RecordSelector) -> Result {
    task.note_skipped(SkippedRecord::Key(input.shown_key()));
    let key = key_text::<J>(input.key())?;
    while let Some(payload) = input.next_payload()? {
        let mut line = key.clone();
        if !payload.is_empty() {
            line.push(b'\t');
            render::text_of_one(payload, &mut line)?;
        }
        selector.save(&line)?;
    }
    Ok(())
}
