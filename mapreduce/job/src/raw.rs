//! The untyped layer under [`Job`](crate::Job), for jobs that drive their own loops over bytes.

use std::sync::Arc;

pub use crate::input::{Dialect, LocalFile, Seekable, Source, Unending, Unpacked, read_csv_table, seek_target};
pub use crate::kv::{MAGIC as KV_MAGIC, to_text as kv_to_text};
use crate::output::Style;
use crate::protocol::{self, Format};
pub use crate::shuffle::{MapSink, Merged, RunCombiner, Shuffled, SortedRun, hash_partition};
pub use crate::task::spawn_child;
use crate::{Output, Reader, Result, Task};

/// A job, made anew in each task.
pub trait RawJob {
    fn map(&mut self, task: &Task, input: &mut Source, output: &mut MapSink) -> Result;
    fn reduce(&mut self, task: &Task, input: &mut Merged, output: &mut Output) -> Result;
}

/// Checks a job's options, amends its plan and makes it.
pub type NewJob = fn(&protocol::Setup, &mut Plan) -> Result<Box<dyn RawJob>>;

/// How a job is run. It starts from the user's options.
pub struct Plan {
    pub input: protocol::Input,
    pub output: protocol::Output,
    pub default_reducers: Option<u32>,
    /// Whether one map may read several small files.
    pub gather: bool,
    /// Whether a part file without records is left out.
    pub lazy_output: bool,
    /// Whether `--reducers 0` is refused.
    pub requires_reduce: bool,
    /// Whether the job cuts CSV rows into fields itself, so that a separator other than a comma must have been stated.
    pub needs_csv_separator: bool,
    pub(crate) separate_tables: bool,
    pub(crate) reader: Option<Arc<dyn Reader>>,
    pub(crate) style: Style,
    pub(crate) kv_as_text: bool,
    pub(crate) ranged: bool,
    pub(crate) positional: bool,
}

impl Plan {
    pub(crate) fn new(setup: &protocol::Setup) -> Self {
        Self { output: setup.output.clone(), ..Self::reading(setup.input.clone()) }
    }

    pub(crate) fn reading(input: protocol::Input) -> Self {
        Self {
            input,
            output: protocol::Output::default(),
            default_reducers: None,
            gather: true,
            lazy_output: false,
            requires_reduce: false,
            needs_csv_separator: false,
            separate_tables: false,
            reader: None,
            style: Style::Text,
            kv_as_text: false,
            ranged: false,
            positional: false,
        }
    }

    pub(crate) fn format(&self) -> Format {
        self.input.format.unwrap_or(Format::Text)
    }
}
