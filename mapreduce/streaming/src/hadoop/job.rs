//! The maps, combiners and reduces of a Streaming job.

use std::sync::Arc;

use chunkmill_task::error::Result;
use chunkmill_task::input::MapInput;
use chunkmill_task::output::Output;
use chunkmill_task::protocol::{Fault, JobConfig, MapWork, Work};
use chunkmill_task::raw;
use chunkmill_task::raw::{JobSetup, MapSink, RawJob};
use chunkmill_task::record::Block;
use chunkmill_task::shuffle::{ReduceInput, ShuffleRecord, SortedRun};
use chunkmill_task::task::Task;

use super::aggregate::Aggregate;
use super::command::Step;
use super::environment;
use super::pairs::{PairEmitter, PartFile, partition_of, show_keys, unpack};
use super::rules::{HadoopOutputFormat, Join, Rules, StreamingConfig};
use crate::config;
use crate::process::{self, Invocation, Pipes, ScriptCommand, ScriptRole};

pub fn new_job(setup: &JobConfig, plan: &mut JobSetup) -> Result<Box<dyn RawJob>> {
    let config: StreamingConfig = config::decode(&setup.config)?;
    let steps = [&config.mapper, &config.combiner, &config.reducer];
    if config.mapper == Step::Aggregate || steps.contains(&&Step::Program(Vec::new())) {
        return Err("the job's settings name a command that cannot be run".into());
    }
    plan.gather = false;
    plan.lazy_output = config.output_format != HadoopOutputFormat::Text;
    Ok(Box::new(StreamingJob { rules: Arc::new(Rules::new(&config, &mut Vec::new())?), config }))
}

struct StreamingJob {
    config: StreamingConfig,
    rules: Arc<Rules>,
}

impl StreamingJob {
    fn launch(&self, role: ScriptRole, words: &[String], task: &Task) -> ScriptCommand {
        ScriptCommand {
            env: environment::variables(&self.config, raw::task_spec(task)),
            reporter_prefix: Some(self.rules.reporter_prefix.clone()),
            ignore_exit_status: self.rules.ignore_exit_status,
            ..ScriptCommand::new(role, Invocation::Words(words.into()))
        }
    }

    fn set_combiner(&self, task: &Task, output: &mut MapSink) {
        let (rules, task) = (Arc::clone(&self.rules), task.clone());
        match &self.config.combiner {
            Step::Identity => {}
            Step::Aggregate => output.set_combiner(Box::new(move |run, sink| combine_aggregates(&rules, run, sink))),
            Step::Program(words) => {
                let combiner = self.launch(ScriptRole::Combiner, words, &task);
                output.set_combiner(Box::new(move |run, sink| combine_by(&combiner, &task, &rules, run, sink)));
            }
        }
    }

    /// Gives `emit` every key and value that the mapper makes.
    fn map_into(&self, task: &Task, input: &mut MapInput, mut emit: impl FnMut(&[u8], &[u8]) -> Result) -> Result {
        let rules = &*self.rules;
        let Step::Program(words) = &self.config.mapper else {
            while let Some(block) = input.next_block()? {
                if rules.offset_keys || rules.input_cut.is_some() {
                    each_input_pair(rules, &block, &mut emit)?;
                } else {
                    rules.map_output.each_pair(block.bytes(), &mut emit)?;
                }
            }
            return Ok(());
        };
        let feed = |pipes: &mut Pipes| {
            while pipes.is_listening()
                && let Some(block) = input.next_block()?
            {
                if rules.input_cut.is_none() && rules.map_input == Join::ValueOnly {
                    pipes.feed(block.bytes())?;
                } else {
                    each_input_pair(rules, &block, |key, value| {
                        pipes.feed_with(|batch| rules.map_input.push_line(key, value, batch))
                    })?;
                }
            }
            Ok(())
        };
        let mapper = self.launch(ScriptRole::Mapper, words, task);
        process::run(&mapper, task, feed, |lines| rules.map_output.each_pair(lines, &mut emit))?;
        // Neither the counters nor the discovery of a damaged file may depend on when the mapper stopped reading.
        while input.next_block()?.is_some() {}
        Ok(())
    }

    fn reduce_by(&self, words: &[String], task: &Task, input: &mut ReduceInput, part: &mut PartFile) -> Result {
        let rules = &*self.rules;
        let mut reducer = self.launch(ScriptRole::Reducer, words, task);
        if input.is_empty() {
            // Hadoop runs a reducer that has no input, but ignores its output and its counters.
            reducer.reporter_prefix = None;
            return process::run(&reducer, task, |_| Ok(()), |_| Ok(()));
        }
        let feed = |pipes: &mut Pipes| {
            input.feed(task, |record| {
                let (key, value) = unpack(rules, record);
                pipes.feed_with(|batch| rules.reduce_input.push_line(key, value, batch))
            })
        };
        process::run(&reducer, task, feed, |lines| {
            rules.reduce_output.each_pair(lines, |key, value| part.write(key, value))
        })
    }

    fn part<'a>(&'a self, output: &'a mut Output) -> PartFile<'a> {
        PartFile::new(&self.rules.part, (self.config.output_format != HadoopOutputFormat::Null).then_some(output))
    }
}

impl RawJob for StreamingJob {
    fn map(&mut self, task: &Task, input: &mut MapInput, output: &mut MapSink) -> Result {
        refuse_unknown_codecs(task)?;
        if let Some(output) = output.direct() {
            let mut part = self.part(output);
            self.map_into(task, input, |key, value| part.write(key, value))?;
            return refuse_files_at_uri(task).and_then(|()| part.flush());
        }
        self.set_combiner(task, output);
        let mut emitter = PairEmitter::new(&self.rules);
        self.map_into(task, input, |key, value| {
            emitter.emit(partition_of(&self.rules, key, output.partitions()), key, value, output)
        })?;
        refuse_files_at_uri(task)
    }

    fn reduce(&mut self, task: &Task, input: &mut ReduceInput, output: &mut Output) -> Result {
        show_keys(&self.rules, input);
        let mut part = self.part(output);
        match &self.config.reducer {
            Step::Program(words) => self.reduce_by(words, task, input, &mut part)?,
            Step::Identity => {
                while let Some(record) = input.next_record()? {
                    let (key, value) = unpack(&self.rules, record);
                    part.write(key, value)?;
                }
            }
            Step::Aggregate => {
                let mut open = None;
                let mut report = |done: Aggregate| done.report(|name, result| part.write(name, result));
                while let Some(record) = input.next_record()? {
                    accumulate(&mut open, unpack(&self.rules, record))?.map_or(Ok(()), &mut report)?;
                }
                open.map_or(Ok(()), report)?;
            }
        }
        refuse_files_at_uri(task).and_then(|()| part.flush())
    }
}

/// Fails a task whose script took the URI of the job's output for a path. That creates a folder such as `file:`, which
/// would be deleted with the task's folder.
fn refuse_files_at_uri(task: &Task) -> Result {
    if ["file:", "dfs:"].iter().any(|scheme| task.side_file(scheme).exists()) {
        let problem = "a command used a URI as a folder, so its files would be lost";
        return Err(Fault::Usage(format!("{problem}; write them to $mapreduce_task_output_dir")).into());
    }
    Ok(())
}

/// Refuses a file that Hadoop would decompress and Chunkmill cannot. Reading it as text would silently
/// give a wrong answer.
fn refuse_unknown_codecs(task: &Task) -> Result {
    const EXTENSIONS: [&str; 3] = [".snappy", ".lzo", ".lzo_deflate"];
    let Work::Map(MapWork { file_splits, .. }) = &raw::task_spec(task).work else { return Ok(()) };
    let packed = |path: &&String| EXTENSIONS.iter().any(|extension| path.to_ascii_lowercase().ends_with(extension));
    file_splits.iter().map(|split| &split.path).find(packed).map_or(Ok(()), |path| {
        Err(Fault::Usage(format!("cannot read {path}: Chunkmill lacks its codec; convert it to gzip, zstd or bzip2"))
            .into())
    })
}

fn each_input_pair(rules: &Rules, block: &Block, mut visit: impl FnMut(&[u8], &[u8]) -> Result) -> Result {
    let mut digits = itoa::Buffer::new();
    block.records().try_for_each(|record| match &rules.input_cut {
        Some(cut) => {
            let (key, value) = cut.apply(&record);
            visit(key, value)
        }
        None => visit(digits.format(record.offset()).as_bytes(), &record),
    })
}

/// Runs one process for each partition. What it prints stays in that partition whatever its key, as in Hadoop.
fn combine_by(combiner: &ScriptCommand, task: &Task, rules: &Rules, run: &mut SortedRun, sink: &mut MapSink) -> Result {
    let mut emitter = PairEmitter::new(rules);
    let first_line = |(partition, record): (u32, ShuffleRecord)| {
        let ((key, value), mut line) = (unpack(rules, record), Vec::new());
        rules.reduce_input.push_line(key, value, &mut line);
        (partition, line)
    };
    let mut next = run.next_record().map(first_line);
    while let Some((partition, line)) = next.take() {
        let feed = |pipes: &mut Pipes| {
            pipes.feed(&line)?;
            while let Some((its_partition, record)) = run.next_record() {
                if its_partition != partition {
                    next = Some(first_line((its_partition, record)));
                    break;
                }
                let (key, value) = unpack(rules, record);
                pipes.feed_with(|batch| rules.reduce_input.push_line(key, value, batch))?;
            }
            Ok(())
        };
        process::run(combiner, task, feed, |lines| {
            rules.reduce_output.each_pair(lines, |key, value| emitter.emit(partition, key, value, sink))
        })?;
    }
    Ok(())
}

fn combine_aggregates(rules: &Rules, run: &mut SortedRun, sink: &mut MapSink) -> Result {
    let (mut emitter, mut open) = (PairEmitter::new(rules), None);
    let mut emit = |done: Aggregate| {
        let partition = partition_of(rules, done.key(), sink.partitions());
        done.combine(|key, value| emitter.emit(partition, key, value, sink))
    };
    while let Some((_, record)) = run.next_record() {
        accumulate(&mut open, unpack(rules, record))?.map_or(Ok(()), &mut emit)?;
    }
    open.map_or(Ok(()), emit)
}

/// Adds a value to the current key's aggregate. If the key is new, returns the previous key's finished aggregate.
fn accumulate(open: &mut Option<Aggregate>, (key, value): (&[u8], &[u8])) -> Result<Option<Aggregate>> {
    let done = open.take_if(|open| open.key() != key);
    match open {
        Some(open) => open.add(value)?,
        None => open.insert(Aggregate::new(key)?).add(value)?,
    }
    Ok(done)
}
