//! The job behind `mapreduce run --mapper`: shell commands whose lines pass as printed, keyed by their first fields.

mod rows;
#[cfg(test)]
mod tests;

use std::os::unix::ffi::OsStrExt;

use chunkmill_job::protocol::{Fault, Format, Setup};
use chunkmill_job::raw::{MapSink, Merged, Plan, RawJob, Shuffled, SortedRun, Source, hash_partition};
use chunkmill_job::{Block, Output, Result, Task};
use serde::{Deserialize, Serialize};

use self::rows::{Fed, Printed, RowJoiner};
use crate::lines::{each_line, nth_separator};
use crate::process::{self, Invocation, Launch, Pipes, Role};
use crate::{SCRIPT_JOB, config};

/// The commands of a job, each run by `sh -c`. Lines pass unchanged through one that is absent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Script {
    pub mapper: Option<String>,
    pub combiner: Option<String>,
    pub reducer: Option<String>,
    /// How many TAB-separated fields make a line's key. One by default.
    pub key_fields: Option<u32>,
    /// How many of those choose its reducer. All by default.
    pub partition_fields: Option<u32>,
    /// Puts the file's path and a TAB before each input record.
    pub with_path: bool,
}

impl Script {
    /// Makes `setup` run these commands. They are checked when the job is described.
    pub fn configure(&self, setup: &mut Setup) {
        setup.job = Some(SCRIPT_JOB.into());
        setup.config = config::encode(self);
    }

    /// The commands that `setup` runs, if it is a script's.
    pub fn of(setup: &Setup) -> Option<Self> {
        config::decode(&setup.config).ok().filter(|_| setup.job.as_deref() == Some(SCRIPT_JOB))
    }
}

/// The most that one variable of the environment may hold.
const MAX_VARIABLE_BYTES: usize = (128 << 10) - 32;

pub(crate) fn new_job(setup: &Setup, plan: &mut Plan) -> Result<Box<dyn RawJob>> {
    let script: Script = config::decode(&setup.config)?;
    plan.requires_reduce = script.reducer.is_some() || script.combiner.is_some();
    plan.needs_csv_separator = true;
    let launch = |role, flag, command: Option<String>| match command {
        Some(command) if command.trim().is_empty() => Err(format!("{flag} is empty; give it a command, such as cat")),
        command => Ok(command.map(|command| Launch::new(role, Invocation::Shell(command)))),
    };
    Ok(Box::new(ScriptJob {
        keying: Keying::new(script.key_fields, script.partition_fields)?,
        mapper: launch(Role::Mapper, "--mapper", script.mapper)?,
        combiner: launch(Role::Combiner, "--combiner", script.combiner)?,
        reducer: launch(Role::Reducer, "--reducer", script.reducer)?,
        csv_separator: (plan.input.format == Some(Format::Csv)).then(|| plan.input.csv_separator.unwrap_or(b',')),
        feeding: Feeding { with_path: script.with_path, whole_files: plan.input.format == Some(Format::WholeFile) },
    }))
}

struct ScriptJob {
    mapper: Option<Launch>,
    combiner: Option<Launch>,
    reducer: Option<Launch>,
    keying: Keying,
    /// Absent unless the input is CSV.
    csv_separator: Option<u8>,
    feeding: Feeding,
}

impl ScriptJob {
    /// Tells the commands the names of the columns.
    fn export_header(&mut self, task: &Task) -> Result {
        let table = self.csv_separator.map(|_| task.csv_options()).transpose()?.and_then(|csv| csv.table.as_ref());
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
    fn map(&mut self, task: &Task, input: &mut Source, output: &mut MapSink) -> Result {
        self.export_header(task)?;
        let (keying, feeding, separator) = (self.keying, self.feeding, self.csv_separator);
        if let Some(combiner) = self.combiner.clone() {
            let task = task.clone();
            output.set_combiner(Box::new(move |run, combined| {
                let fed = Fed::new(separator);
                run_script(
                    &combiner,
                    &task,
                    &fed,
                    |pipes| feed_run(run, &fed, pipes),
                    |printed| keying.emit(printed, combined),
                )
            }));
        }
        let mut take = |printed: Printed| match output.direct() {
            Some(part) => write(printed, part),
            None => keying.emit(printed, output),
        };
        let (mut buffer, fed) = (Vec::new(), Fed::new(separator));
        let Some(mapper) = &self.mapper else {
            let mut joiner = RowJoiner::new(&fed);
            while feeding.next(input, &fed, &mut buffer, |lines| joiner.push(lines, &mut take))? {}
            return joiner.finish(take);
        };
        let feed = |pipes: &mut Pipes| {
            while pipes.is_listening() && feeding.next(input, &fed, &mut buffer, |lines| pipes.feed(lines))? {
                if feeding.whole_files {
                    pipes.flush()?;
                }
            }
            Ok(())
        };
        run_script(mapper, task, &fed, feed, take)?;
        // Neither the counters nor the discovery of a damaged file may depend on when the mapper stopped reading.
        while feeding.next(input, &fed, &mut buffer, |_| Ok(()))? {}
        Ok(())
    }

    fn reduce(&mut self, task: &Task, input: &mut Merged, output: &mut Output) -> Result {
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
        let fed = Fed::new(self.csv_separator);
        let feed = |pipes: &mut Pipes| input.feed(task, |record| feed_record(record, &fed, pipes));
        run_script(reducer, task, &fed, feed, |printed| write(printed, output))
    }
}

fn run_script(
    launch: &Launch,
    task: &Task,
    fed: &Fed,
    feed: impl FnOnce(&mut Pipes) -> Result,
    mut take: impl FnMut(Printed) -> Result,
) -> Result {
    let mut joiner = RowJoiner::new(fed);
    process::run(launch, task, feed, |lines| joiner.push(lines, &mut take))?;
    joiner.finish(take)
}

fn write(printed: Printed, output: &mut Output) -> Result {
    match printed {
        Printed::Lines(lines) => output.lines(lines),
        Printed::Row(row) => output.line(row),
    }
}

fn feed_run(run: &mut SortedRun, fed: &Fed, pipes: &mut Pipes) -> Result {
    while let Some((_, record)) = run.next_record() {
        feed_record(record, fed, pipes)?;
    }
    Ok(())
}

#[inline]
fn feed_record(record: Shuffled, fed: &Fed, pipes: &mut Pipes) -> Result {
    fed.note(record.sort);
    fed.note(record.payload);
    pipes.feed_with(|batch| push_line(record, batch))
}

#[inline]
fn push_line(record: Shuffled, lines: &mut Vec<u8>) {
    lines.extend_from_slice(record.sort);
    lines.extend_from_slice(record.payload);
    lines.push(b'\n');
}

/// How input records become the mapper's lines.
#[derive(Clone, Copy)]
struct Feeding {
    with_path: bool,
    whole_files: bool,
}

impl Feeding {
    /// Gives the next lines to `give`. False at the end of the input.
    fn next(
        self,
        input: &mut Source,
        fed: &Fed,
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
            if block.format() == Format::Csv {
                block.records().for_each(|row| fed.note(&row));
            }
            if !self.with_path && block.format() != Format::Kv {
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
            record.write_text(lines)?;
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

fn unfit_name(path: &str) -> chunkmill_job::Error {
    Fault::Usage(format!("the path {path:?} holds a TAB or a line end, so it cannot be given to a script; rename it"))
        .into()
}

/// How a printed line is sorted and partitioned. Its key is the sort bytes and the rest, TAB and all, the payload.
#[derive(Clone, Copy)]
struct Keying {
    key_fields: usize,
    partition_fields: usize,
}

impl Keying {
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
