//! Which records reach the user's code, and the file in which the bad ones are saved.

use super::context::Task;
use super::output_file::OutputFile;
use crate::protocol::Fault;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Choice {
    Take,
    /// It lies outside the range of this trial run.
    Pass,
    /// A bad record, to be reported and saved.
    Skip,
}

pub(crate) struct RecordSelector {
    task: Task,
    careful: bool,
    name: String,
    saved: Option<OutputFile>,
}

impl RecordSelector {
    pub fn new(task: &Task, kind: &str) -> Self {
        let name = format!("_skipped/{kind}-{:05}", task.spec().number);
        Self { task: task.clone(), careful: task.spec().selection.careful, name, saved: None }
    }

    #[inline]
    pub fn is_careful(&self) -> bool {
        self.careful
    }

    /// Whether a trial is over when it comes to this record.
    #[inline]
    pub fn is_past(&self, number: u64) -> bool {
        self.careful && self.task.spec().selection.trial.as_ref().is_some_and(|trial| number >= trial.end)
    }

    #[inline]
    pub fn choose(&self, number: u64) -> Choice {
        if !self.careful {
            return Choice::Take;
        }
        let selection = &self.task.spec().selection;
        match (&selection.trial, selection.skip.binary_search(&number).is_ok()) {
            (None, true) => Choice::Skip,
            (Some(trial), bad) if bad || !trial.contains(&number) => Choice::Pass,
            _ => Choice::Take,
        }
    }

    /// How many records from this one on a careful run may read at once. Only those before a trial's range go together.
    pub fn run_length(&self, number: u64) -> u64 {
        self.task.spec().selection.trial.as_ref().map_or(0, |trial| trial.start.saturating_sub(number)).max(1)
    }

    pub fn save(&mut self, line: &[u8]) -> Result<(), Fault> {
        let file = match &mut self.saved {
            Some(file) => file,
            None => self.saved.insert(OutputFile::create(&self.task, self.name.clone(), None)?),
        };
        file.write(&[line, b"\n"].concat())
    }

    pub fn finish(self) -> Result<(), Fault> {
        self.saved.map(OutputFile::commit).transpose().map(drop)
    }
}
