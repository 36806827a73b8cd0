//! The map and reduce loops that drive a typed job.

use super::emitter::State;
use super::partitioner::{Partitioner, Partitioning};
use super::{Emitter, Job, Setup, Values, decode_in_place, decode_key};
use crate::output::render;
use crate::protocol::{self, Skipped, Stage};
use crate::raw::{MapSink, Merged, Plan, RawJob, Shuffled, Source};
use crate::task::{Choice, Selector};
use crate::{Output, Result, Task, value};

struct Adapter<J: Job> {
    job: J,
    partitioning: Partitioning<J>,
}

pub(crate) fn new_job<J: Job>(options: &protocol::Setup, plan: &mut Plan) -> Result<Box<dyn RawJob>> {
    let mut setup = Setup::new(&options.params, plan);
    let job = J::new(&mut setup)?;
    Ok(Box::new(Adapter { job, partitioning: setup.finish()? }))
}

impl<J: Job> RawJob for Adapter<J> {
    fn map(&mut self, task: &Task, input: &mut Source, sink: &mut MapSink) -> Result {
        self.job.start(task)?;
        let mut state = State::new(task, sink, Partitioner::new(&self.partitioning, task.spec()));
        let (vitals, whole_blocks) = (task.vitals(), input.gives_lines());
        while let Some(block) = input.next_block()? {
            let mut out = Emitter::new(task, sink, &mut state, block.bytes());
            if whole_blocks {
                vitals.set_record(block.number, block.piece(), block.offset);
                vitals.set_stage(Stage::Block);
                self.job.map_block(block, &mut out)?;
            } else {
                out.map_each(&mut self.job, block)?;
            }
            task.check()?;
            vitals.set_stage(Stage::Engine);
        }
        let mut out = Emitter::new(task, sink, &mut state, &[]);
        self.job.end_map(&mut out)?;
        out.settle(true);
        Ok(())
    }

    fn reduce(&mut self, task: &Task, input: &mut Merged, output: &mut Output) -> Result {
        self.job.start(task)?;
        input.show_keys_with(show_key::<J>);
        let (vitals, mut selector, mut key) = (task.vitals(), Selector::new(task, "reduce"), Vec::new());
        for number in 0.. {
            if selector.is_past(number) || !input.next_group()? {
                break;
            }
            match selector.choose(number) {
                Choice::Take => {
                    if selector.is_careful() {
                        vitals.set_key(input.shown_key().as_bytes());
                    }
                    vitals.set_record(number, 0, 0);
                    vitals.set_stage(Stage::Record);
                    self.job.reduce(
                        decode_in_place::<J>(input.copy_key(&mut key))?,
                        Values::new(task, input),
                        output,
                    )?;
                    task.check()?;
                    vitals.set_stage(Stage::Engine);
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
    value::pack(&decode_key::<J>(sort, &mut Vec::new())?, &mut packed)?;
    render::text_of_one(&packed, &mut text).map(|()| text)
}

fn show_key<J: Job>(record: Shuffled) -> String {
    String::from_utf8_lossy(key_text::<J>(record.sort).as_deref().unwrap_or(record.sort)).into_owned()
}

/// Saves a bad key with each of its values, as text.
fn save_group<J: Job>(task: &Task, input: &mut Merged, selector: &mut Selector) -> Result {
    task.note_skipped(Skipped::Key(input.shown_key()));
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
