//! What a job declares about itself.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::rc::Rc;
use std::str::FromStr;
use std::sync::Arc;

use super::Job;
use super::partitioner::Partitioning;
use crate::error::Result;
use crate::formats::{self, CustomInput, CustomOutput, Format, InputChoices, Reader, Writer};
use crate::raw::JobSetup;

/// Gives a job its parameters and takes its choices, in [`Job::new`].
pub struct Setup<'a, J: Job> {
    given: &'a BTreeMap<String, String>,
    declared: BTreeSet<String>,
    plan: &'a mut JobSetup,
    partitioning: Partitioning<J>,
    format: Option<Format>,
    output: Format,
}

impl<'a, J: Job> Setup<'a, J> {
    /// The value of `--param NAME=VALUE`. Asking declares the parameter: the job is refused if it is given one that
    /// it did not ask for.
    pub fn param<T: FromStr<Err: Display>>(&mut self, name: &str) -> Result<Option<T>> {
        self.declared.insert(name.into());
        let parse =
            |text: &String| text.parse().map_err(|cause| format!("bad parameter {name}={text}: {cause}").into());
        self.given.get(name).map(parse).transpose()
    }

    /// Like [`param`](Self::param), for a parameter without which the job is refused.
    pub fn required<T: FromStr<Err: Display>>(&mut self, name: &str) -> Result<T> {
        self.param(name)?.ok_or_else(|| {
            let unknown = self.unknown().map(|other| format!(" (it was given {other:?})")).unwrap_or_default();
            format!("the job needs --param {name}=VALUE{unknown}").into()
        })
    }

    /// Reads this format unless `--format` names another. The default is text.
    pub fn input(&mut self, format: Format) -> &mut Self {
        self.format = Some(format);
        self
    }

    /// Takes the first row of each CSV file as the names of its columns, as `--csv-header` does.
    pub fn csv_header(&mut self) -> &mut Self {
        self.plan.input.csv_header = true;
        self
    }

    /// Lets CSV files have different columns, as `--csv-separate-tables` does. A job that joins two tables needs it.
    pub fn csv_separate_tables(&mut self) -> &mut Self {
        self.plan.separate_tables = true;
        self
    }

    /// Gives the map each record of a kv file as the line `key TAB value`, for a job that works on text.
    pub fn kv_as_text(&mut self) -> &mut Self {
        self.plan.input_choices.kv_as_text = true;
        self
    }

    /// Cuts the input into records with a reader of the job's own.
    pub fn reader(&mut self, reader: impl Reader) -> &mut Self {
        self.plan.input_choices.custom = Some(Arc::new(CustomInput(Arc::new(reader))));
        self
    }

    /// Writes text (the default), kv, CSV, JSON Lines or Parquet, unless `--output-format` names another.
    pub fn output(&mut self, format: Format) -> &mut Self {
        self.output = format;
        self
    }

    /// Writes part files with a writer of the job's own.
    pub fn writer(&mut self, writer: impl Writer) -> &mut Self {
        self.plan.output_format = Box::new(CustomOutput(writer));
        self
    }

    /// Chooses each key's partition, in place of a hash. The function is also given the number of partitions.
    pub fn partition_by(&mut self, partition: impl Fn(J::Key<'_>, u32) -> u32 + 'static) -> &mut Self {
        self.partitioning = Partitioning::Custom(Rc::new(partition));
        self
    }

    /// Gives each partition a range of keys, chosen from a sample, so that the part files in name order are sorted.
    pub fn partition_by_range(&mut self) -> &mut Self {
        self.partitioning = Partitioning::Range;
        self
    }

    /// Gives each partition a stretch of the input. With `()` as the key, the part files in name order keep its order.
    pub fn partition_in_input_order(&mut self) -> &mut Self {
        self.partitioning = Partitioning::InputOrder;
        self
    }

    /// The number of reduce tasks unless `--reducers` gives one. With 0, what the map emits is the output.
    pub fn default_reducers(&mut self, reducers: u32) -> &mut Self {
        self.plan.default_reducers = Some(reducers);
        self
    }

    /// Lets one process run several of the job's tasks in turn, which saves some milliseconds for each. Every task still
    /// gets a new instance of the job, but sees the static variables, threads and `$TMPDIR` that earlier ones left.
    pub fn reuse_process(&mut self) -> &mut Self {
        self.plan.reuses_process = true;
        self
    }

    /// Has `--incremental` reuse a map's output only under the same task number and the same number of maps.
    /// A call of [`Task::number`](crate::task::Task::number) is noticed without it.
    pub fn uses_task_number(&mut self) -> &mut Self {
        self.plan.positional = true;
        self
    }

    /// Refuses `--reducers 0`, for a job whose maps alone would give a wrong answer.
    pub fn require_reduce(&mut self) -> &mut Self {
        self.plan.requires_reduce = true;
        self
    }

    pub(super) fn new(given: &'a BTreeMap<String, String>, plan: &'a mut JobSetup) -> Self {
        Self {
            given,
            declared: BTreeSet::new(),
            plan,
            partitioning: Partitioning::Hash,
            format: None,
            output: Format::Text,
        }
    }

    fn unknown(&self) -> Option<&String> {
        self.given.keys().find(|name| !self.declared.contains(*name))
    }

    /// Completes the plan.
    pub(super) fn finish(self) -> Result<Partitioning<J>> {
        if let Some(name) = self.unknown() {
            let declared = Vec::from_iter(self.declared.iter().map(String::as_str)).join(", ");
            let declared = if declared.is_empty() { "none" } else { &declared };
            return Err(format!("unknown parameter {name:?}; the job takes {declared}").into());
        }
        self.plan.input.format = self.plan.input.format.or(self.format);
        self.plan.ranged = matches!(self.partitioning, Partitioning::Range);
        self.plan.positional |= matches!(self.partitioning, Partitioning::InputOrder);
        // Text is the default, so it does not replace a writer of the job's own.
        if self.output == Format::Parquet {
            self.plan.table_format = Some(self.output);
        } else if self.output != Format::Text {
            self.plan.output_format = formats::output_format(self.output)?;
        }
        Ok(self.partitioning)
    }
}

/// What the job has said about its input. This is a function, because a method would be a part of the stable API.
pub fn input_choices<'a, J: Job>(setup: &'a mut Setup<J>) -> &'a mut InputChoices {
    &mut setup.plan.input_choices
}
