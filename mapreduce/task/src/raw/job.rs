//! A job as the engine sees it, and the plan by which it is run.

use super::map_sink::MapSink;
use crate::error::Result;
use crate::formats::{Format, InputChoices, InputOptions, OutputFormat, TextOutput};
use crate::input::MapInput;
use crate::output::{Output, TableWriter};
use crate::protocol::{JobConfig, OutputOptions};
use crate::shuffle::ReduceInput;
use crate::task::Task;

/// A job, made anew in each task.
pub trait RawJob {
    /// Maps all the input of one task.
    fn map(&mut self, task: &Task, input: &mut MapInput, output: &mut MapSink) -> Result;

    /// Reduces one partition.
    fn reduce(&mut self, task: &Task, input: &mut ReduceInput, output: &mut Output) -> Result;
}

/// Checks a job's options, amends its plan and makes the job.
pub type NewJob = fn(&JobConfig, &mut JobSetup) -> Result<Box<dyn RawJob>>;

/// How a job is run. It starts from the user's options, and the job's code amends it.
pub struct JobSetup {
    /// How the input is read.
    pub input: InputOptions,
    /// What the job's code adds to that.
    pub input_choices: InputChoices,
    /// How the output is stored.
    pub output: OutputOptions,
    /// How its records are encoded.
    pub output_format: Box<dyn OutputFormat>,
    /// The number of reduce tasks unless the user gives one.
    pub default_reducers: Option<u32>,
    /// Whether one map may read several small files.
    pub gather: bool,
    /// Whether a part file without records is left out.
    pub lazy_output: bool,
    /// Whether `--reducers 0` is refused.
    pub requires_reduce: bool,
    /// The format of the table that it writes in place of that, unless `--output-format` names another.
    pub(crate) table_format: Option<Format>,
    /// Whether each CSV file keeps its own columns.
    pub(crate) separate_tables: bool,
    /// Whether partitions are ranges of keys.
    pub ranged: bool,
    /// Whether a map's output depends on its number or on the number of maps.
    pub positional: bool,
    /// Whether a process may go on to the job's next task.
    pub reuses_process: bool,
    /// Whether the job is made for a run that tracks its exact record. The job only reads this.
    pub is_careful: bool,
}

impl JobSetup {
    pub(crate) fn new(config: &JobConfig) -> Self {
        Self {
            input: config.input.clone(),
            input_choices: InputChoices::default(),
            output: config.output.clone(),
            output_format: Box::new(TextOutput),
            default_reducers: None,
            gather: true,
            lazy_output: false,
            requires_reduce: false,
            table_format: None,
            separate_tables: false,
            ranged: false,
            positional: false,
            reuses_process: false,
            is_careful: false,
        }
    }

    pub(crate) fn open_output(self, task: &Task) -> Result<Output> {
        let Some(format) = task.table_options()?.output_format.or(self.table_format) else {
            return Output::open(task, self.output_format, &self.output, self.lazy_output);
        };
        Output::of_table(task, TableWriter::open(task, format, &self.output, self.input_choices.parquet)?, &self.output)
    }
}
