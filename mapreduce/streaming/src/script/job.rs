//! The maps, combiners and reduces of a script job.

use std::os::unix::ffi::OsStrExt;

use chunkmill_task::error::Result;
use chunkmill_task::input::MapInput;
use chunkmill_task::output::Output;
use chunkmill_task::protocol::{Fault, Format, JobConfig};
use chunkmill_task::raw;
use chunkmill_task::raw::{JobSetup, MapSink, RawJob};
use chunkmill_task::record::Block;
use chunkmill_task::shuffle::{ReduceInput, ShuffleRecord, SortedRun, hash_partition};
use chunkmill_task::task::Task;

use super::commands::Script;
use super::rows::{InputLineBreaks, Printed, RowJoiner};
use crate::config;
use crate::lines::{each_line, nth_separator};
use crate::process::{self, Invocation, Pipes, ScriptCommand, ScriptRole};

/// The longest value of an environment variable.
const MAX_VARIABLE_BYTES: usize = (128 << 10) - 32;

pub(crate) fn new_job(setup: &JobConfig, plan: &mut JobSetup) -> Result<Box<dyn RawJob>> {
    let script: Script = config::decode(&setup.config)?;
    plan.requires_reduce = script.reducer.is_some() || script.combiner.is_some();
    plan.input_choices.needs_csv_separator = true;
    let launch = |role, flag, command: Option<String>| match command {
        Some(command) if command.trim().is_empty() => Err(format!("{flag} is empty; give it a command, such as cat")),
        command => Ok(command.map(|command| ScriptCommand::new(role, Invocation::Shell(command)))),
    };
    Ok(Box::new(ScriptJob {
        key_layout: KeyLayout::new(script.key_fields, script.partition_fields)?,
        mapper: launch(ScriptRole::Mapper, "--mapper", script.mapper)?,
        combiner: launch(ScriptRole::Combiner, "--combiner", script.combiner)?,
        reducer: launch(ScriptRole::Reducer, "--reducer", script.reducer)?,
        csv_separator: (plan.input.format == Some(Format::Csv)).then(|| plan.input.csv_separator.unwrap_or(b',')),
        mapper_feed: MapperFeed {
            with_path: script.with_path,
            whole_files: plan.input.format == Some(Format::WholeFile),
        },
    }))
}

struct ScriptJob {
    mapper: Option<ScriptCommand>,
    combiner: Option<ScriptCommand>,
    reducer: Option<ScriptCommand>,
    key_layout: KeyLayout,
    /// Absent unless the input is CSV.
    csv_separator: Option<u8>,
    mapper_feed: MapperFeed,
}

impl ScriptJob {
    /// Passes the CSV column names to the commands, in their environment.
    fn export_header(&mut self, task: &Task) -> Result {
        let table = self.csv_separator.map(|_| raw::csv_options(task)).transpose()?.and_then(|csv| csv.table.as_ref());
        let fits = |header: &&Vec<u8>| header.len() <= MAX_VARIABLE_BYTES && !header.contains(&0);
        if let Some(header) = table.map(|table| &table.header).filter(fits) {
            for launch in [&mut self.mapper, &mut self.combiner, &mut self.reducer].into_iter().flatten() {
                launch.env.insert("CHUNKMILL_CSV_HEADER".into(), String::from_utf8_lossy(header).into_owned());
            }
        }
        Ok(())
    }
}

impl RawJob for ScriptJob {
    fn map(&mut self, task: &Task, input: &mut MapInput, output: &mut MapSink) -> Result {
        self.export_header(task)?;
        let (key_layout, mapper_feed, separator) = (self.key_layout, self.mapper_feed, self.csv_separator);
        if let Some(combiner) = self.combiner.clone() {
            let task = task.clone();
            output.set_combiner(Box::new(move |run, combined| {
                let fed = InputLineBreaks::new(separator);
                run_script(
                    &combiner,
                    &task,
                    &fed,
                    |pipes| feed_run(run, &fed, pipes),
                    |printed| key_layout.emit(printed, combined),
                )
            }));
        }
        let mut take = |printed: Printed| match output.direct() {
            Some(part) => write(printed, part),
            None => key_layout.emit(printed, output),
        };
        let (mut buffer, fed) = (Vec::new(), InputLineBreaks::new(separator));
        let Some(mapper) = &self.mapper else {
            let mut joiner = RowJoiner::new(&fed);
            while mapper_feed.next(input, &fed, &mut buffer, |lines| joiner.push(lines, &mut take))? {}
            return joiner.finish(take);
        };
        let feed = |pipes: &mut Pipes| {
            while pipes.is_listening() && mapper_feed.next(input, &fed, &mut buffer, |lines| pipes.feed(lines))? {
                if mapper_feed.whole_files {
                    pipes.flush()?;
                }
            }
            Ok(())
        };
        run_script(mapper, task, &fed, feed, take)?;
        // Neither the counters nor the discovery of a damaged file may depend on when the mapper stopped reading.
        while mapper_feed.next(input, &fed, &mut buffer, |_| Ok(()))? {}
        Ok(())
    }

    fn reduce(&mut self, task: &Task, input: &mut ReduceInput, output: &mut Output) -> Result {
        self.export_header(task)?;
        let Some(reducer) = &self.reducer else {
            let mut line = Vec::new();
            while let Some(record) = input.next_record()? {
                line.clear();
                push_line(record, &mut line);
                output.line(&line[..line.len() - 1])?;
            }
            return Ok(());
        };
        let fed = InputLineBreaks::new(self.csv_separator);
        let feed = |pipes: &mut Pipes| input.feed(task, |record| feed_record(record, &fed, pipes));
        run_script(reducer, task, &fed, feed, |printed| write(printed, output))
    }
}

fn run_script(
    launch: &ScriptCommand,
    task: &Task,
    fed: &InputLineBreaks,
    feed: impl FnOnce(&mut Pipes) -> Result,
    mut take: impl FnMut(Printed) -> Result,
) -> Result {
    let mut joiner = RowJoiner::new(fed);
    process::run(launch, task, feed, |lines| joiner.push(lines, &mut take))?;
    joiner.finish(take)
}

fn write(printed: Printed, output: &mut Output) -> Result {
    match printed {
        Printed::Lines(lines) => raw::write_lines(output, lines),
        Printed::Row(row) => output.line(row),
    }
}

fn feed_run(run: &mut SortedRun, fed: &InputLineBreaks, pipes: &mut Pipes) -> Result {
    while let Some((_, record)) = run.next_record() {
        feed_record(record, fed, pipes)?;
    }
    Ok(())
}

#[inline]
fn feed_record(record: ShuffleRecord, fed: &InputLineBreaks, pipes: &mut Pipes) -> Result {
    fed.note(record.sort);
    fed.note(record.payload);
    pipes.feed_with(|batch| push_line(record, batch))
}

#[inline]
fn push_line(record: ShuffleRecord, lines: &mut Vec<u8>) {
    lines.extend_from_slice(record.sort);
    lines.extend_from_slice(record.payload);
    lines.push(b'\n');
}

/// How input records become the mapper's lines.
#[derive(Clone, Copy)]
struct MapperFeed {
    with_path: bool,
    whole_files: bool,
}

impl MapperFeed {
    /// Gives the next lines to `give`. False at the end of the input.
    fn next(
        self,
        input: &mut MapInput,
        fed: &InputLineBreaks,
        buffer: &mut Vec<u8>,
        give: impl FnOnce(&[u8]) -> Result,
    ) -> Result<bool> {
        buffer.clear();
        if self.whole_files {
            let Some(file) = input.next_file()? else { return Ok(false) };
            self.push_path(&file.path, buffer)?;
            buffer.extend_from_slice(file.local.as_os_str().as_bytes());
            if buffer.contains(&b'\n') {
                return Err(unfit_name(&file.path));
            }
            buffer.push(b'\n');
        } else {
            let Some(block) = input.next_block()? else { return Ok(false) };
            fed.note_block(&block);
            if !self.with_path && !raw::holds_kv_pairs(&block) {
                return give(block.bytes()).map(|()| true);
            }
            self.push_records(&block, buffer)?;
        }
        give(buffer).map(|()| true)
    }

    fn push_records(self, block: &Block, lines: &mut Vec<u8>) -> Result {
        let mut lead = Vec::new();
        self.push_path(block.path(), &mut lead)?;
        for record in block.records() {
            lines.extend_from_slice(&lead);
            raw::write_record_as_text(&record, lines)?;
            lines.push(b'\n');
        }
        Ok(())
    }

    fn push_path(self, path: &str, lines: &mut Vec<u8>) -> Result {
        if self.with_path {
            if path.contains(['\t', '\n']) {
                return Err(unfit_name(path));
            }
            lines.extend_from_slice(path.as_bytes());
            lines.push(b'\t');
        }
        Ok(())
    }
}

fn unfit_name(path: &str) -> chunkmill_task::error::Error {
    Fault::Usage(format!("the path {path:?} holds a TAB or a line end, so it cannot be given to a script; rename it"))
        .into()
}

/// How a printed line is sorted and partitioned. Its key becomes the shuffle record's sort bytes, and the rest, with
/// its leading TAB, the payload.
#[derive(Clone, Copy)]
struct KeyLayout {
    key_fields: usize,
    partition_fields: usize,
}

impl KeyLayout {
    fn new(key_fields: Option<u32>, partition_fields: Option<u32>) -> Result<Self> {
        let key_fields = key_fields.unwrap_or(1) as usize;
        let partition_fields = partition_fields.map_or(key_fields, |fields| fields as usize);
        if key_fields == 0 || partition_fields == 0 {
            return Err("--key-fields and --partition-fields count from 1".into());
        }
        if partition_fields > key_fields {
            let limit = format!("the key has only {key_fields}; raise --key-fields");
            return Err(format!("--partition-fields is {partition_fields}, but {limit}").into());
        }
        Ok(Self { key_fields, partition_fields })
    }

    fn emit(self, printed: Printed, output: &mut MapSink) -> Result {
        let partitions = output.partitions();
        let mut emit = |line: &[u8]| {
            let (key, rest) = line.split_at(nth_separator(line, b"\t", self.key_fields).unwrap_or(line.len()));
            let group = match self.partition_fields < self.key_fields {
                true => &key[..nth_separator(key, b"\t", self.partition_fields).unwrap_or(key.len())],
                false => key,
            };
            output.emit(hash_partition(group, partitions), key, group.len(), rest)
        };
        match printed {
            Printed::Lines(lines) => each_line(lines, emit),
            Printed::Row(row) => emit(row),
        }
    }
}
