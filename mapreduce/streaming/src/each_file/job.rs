//! The maps of `--each-file`, which run the command on one file after another.

use std::io;
use std::path::PathBuf;

use chunkmill_task::error::{Error, Result};
use chunkmill_task::input::MapInput;
use chunkmill_task::output::Output;
use chunkmill_task::protocol::{Counters, EachFileWork, Fault, FileNames, Format, JobConfig, OUTPUT_VARIABLE, Phase};
use chunkmill_task::raw::{self, JobSetup, MapSink, RawJob};
use chunkmill_task::shuffle::ReduceInput;
use chunkmill_task::task::Task;
use serde::{Deserialize, Serialize};

use super::paths::{RunPaths, TaskFolders};
use super::template::{IN, IN_VARIABLE, OUT, OUT_VARIABLE, Template};
use crate::config;
use crate::job_names::EACH_FILE_JOB;
use crate::process::{self, Invocation, Redirections, ScriptCommand, ScriptRole};

/// A file is skipped only after this many failures, so that bad luck loses no result.
const RUNS_BEFORE_SKIPPING: u32 = 2;
/// How much of the cause the report keeps for a skipped file.
const MAX_CAUSE_BYTES: usize = 512;
/// How programs say that the disk is full, which is no fault of the file.
const FULL_DISK: [&str; 2] = ["No space left on device", "Disk quota exceeded"];

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct EachFileConfig {
    command: String,
}

/// Makes `setup` run this shell command for each file. It is checked when the job is described.
pub fn configure_each_file(command: &str, setup: &mut JobConfig) {
    setup.job = Some(EACH_FILE_JOB.into());
    setup.config = config::encode(&EachFileConfig { command: command.into() });
}

pub(crate) fn new_job(setup: &JobConfig, plan: &mut JobSetup) -> Result<Box<dyn RawJob>> {
    let EachFileConfig { command } = config::decode(&setup.config)?;
    if command.trim().is_empty() {
        return Err("--each-file is empty; give it a command, such as 'gzip -c {in} > {out}'".into());
    }
    (plan.input.format, plan.default_reducers, plan.lazy_output) = (Some(Format::WholeFile), Some(0), true);
    Ok(Box::new(EachFileJob(Template::new(command))))
}

struct EachFileJob(Template);

impl RawJob for EachFileJob {
    fn map(&mut self, task: &Task, input: &mut MapInput, _: &mut MapSink) -> Result {
        let EachFileWork { files, mut may_skip } = raw::each_file_work(task)?;
        let results = PathBuf::from(std::env::var_os(OUTPUT_VARIABLE).ok_or(Fault::Worker)?);
        let folders = TaskFolders::new(&raw::task_spec(task).scratch, &results, self.0.needs_plain_paths);
        let mut runner = FileRunner { template: &self.0, task, input, folders: folders.map_err(folder_fault)? };
        while let Some((index, path)) = runner.input.next_whole_file()? {
            let names = files.get(index as usize).ok_or(Fault::Worker)?;
            if may_skip == 0 {
                runner.run(index, 0, &path, names)?;
            } else if let Some(cause) = runner.run_or_skip(index, &path, names)? {
                raw::skip_file(task, index, cause[..cause.floor_char_boundary(MAX_CAUSE_BYTES)].to_owned());
                may_skip -= 1;
            }
        }
        Ok(())
    }

    fn reduce(&mut self, _: &Task, _: &mut ReduceInput, _: &mut Output) -> Result {
        Err(Fault::Usage("--each-file has no reducers; leave out --reducers".into()).into())
    }
}

/// Runs the command within one task. After an error, the task's phase is `Script` if the file may be the cause.
struct FileRunner<'a> {
    template: &'a Template,
    task: &'a Task,
    input: &'a mut MapInput,
    folders: TaskFolders,
}

impl FileRunner<'_> {
    /// Returns the cause if the command keeps failing on the file. Nothing is left of its runs then.
    fn run_or_skip(&mut self, index: u32, path: &str, names: &FileNames) -> Result<Option<String>> {
        let (counters, mut cause) = (raw::counter_totals(self.task), None);
        for run in 0..RUNS_BEFORE_SKIPPING {
            let Err(error) = self.run(index, run, path, names) else { return Ok(None) };
            let progress = raw::shared_progress(self.task);
            if error.is::<Fault>() || progress.position().phase != Phase::Script {
                return Err(error);
            }
            progress.set_phase(Phase::Engine);
            restore_counters(self.task, &counters);
            cause = Some(error.to_string());
        }
        Ok(cause)
    }

    fn run(&mut self, index: u32, run: u32, path: &str, names: &FileNames) -> Result {
        let paths = self.folders.prepare(index, run, &names.input, &names.result).map_err(folder_fault)?;
        self.input.copy_file(index, &paths.input)?;
        let outcome = self.execute(&paths, path, names);
        if outcome.is_ok() { paths.keep() } else { paths.discard() }.map_err(folder_fault)?;
        outcome.map_err(|error| match error.to_string() {
            message if FULL_DISK.iter().any(|words| message.contains(words)) => Error::from(Fault::DiskFull(message)),
            _ => error,
        })
    }

    fn execute(&self, paths: &RunPaths, path: &str, names: &FileNames) -> Result {
        let [input, output, results] = [&paths.input, &paths.output, &paths.results].map(|path| path.to_string_lossy());
        let mut command =
            ScriptCommand::new(ScriptRole::EachFile, Invocation::Shell(self.template.fill(&input, &output)));
        command.as_written = Some(self.template.text().to_owned());
        command.redirections = Redirections {
            input: Some(if self.template.has(IN) { "/dev/null".into() } else { paths.input.clone() }),
            output: (!self.template.has(OUT)).then(|| paths.output.clone()),
        };
        let variables = [
            (IN_VARIABLE, &*input),
            (OUT_VARIABLE, &output),
            (OUTPUT_VARIABLE, &results),
            ("CHUNKMILL_INPUT_PATH", path),
            ("CHUNKMILL_INPUT_NAME", &names.input),
        ];
        command.env.extend(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
        let log = |printed: &[u8]| {
            process::log(printed);
            Ok(())
        };
        process::run(&command, self.task, |_| Ok(()), log)?;
        if paths.has_result() {
            return Ok(());
        }
        raw::shared_progress(self.task).set_phase(Phase::Script);
        Err(format!("{command} succeeded, but wrote nothing to {OUT}").into())
    }
}

/// Takes back what a failed run has added to the job's own counters.
fn restore_counters(task: &Task, before: &Counters) {
    for (group, values) in raw::counter_totals(task) {
        for (name, now) in values {
            let then = before.get(&group).and_then(|values| values.get(&name)).copied().unwrap_or(0);
            if then != now {
                task.count(&group, &name, then.wrapping_sub(now));
            }
        }
    }
}

fn folder_fault(cause: io::Error) -> Fault {
    Fault::io("cannot use the command's folders", &cause)
}
