//! The running task: what it was told, what it has counted, and its line to the worker.

mod counters;
mod excerpt;
mod orphans;
mod process;
mod run;
mod selector;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, Once, OnceLock, PoisonError};

pub use counters::Counter;
use counters::Registry;
pub(crate) use counters::Tally;
pub(crate) use process::serve;
pub(crate) use run::{guarded, run};
pub(crate) use selector::{Choice, Selector};

pub use self::orphans::spawn_child;
use crate::limits::{Budget, MAX_COUNTERS};
use crate::protocol::{self, CsvOptions, Fault, Reply, Request, Skipped, Stage, Vitals, Work};

/// Answers a task's requests: its worker, or a [`Trial`](crate::Trial).
pub(crate) trait Host: Send + Sync {
    /// `None` if the host has gone.
    fn ask(&self, request: Request) -> Option<(Reply, Option<File>)>;
}

/// The task that the code runs in. It is cheap to clone, and can be used from any thread.
#[derive(Clone)]
pub struct Task(Arc<Shared>);

struct Shared {
    spec: protocol::Task,
    budget: Budget,
    vitals: Vitals,
    host: Arc<dyn Host>,
    /// Where the shipped files are.
    folder: PathBuf,
    counters: Mutex<Registry>,
    status: Mutex<Option<String>>,
    skipped: Mutex<Vec<Skipped>>,
    fault: OnceLock<Fault>,
    csv: OnceLock<Option<CsvOptions>>,
    number_used: Once,
}

impl Task {
    /// The task's number among the maps or among the reduces, from 0.
    /// `--incremental` reuses the output of a map that asks for it only under the same number.
    pub fn number(&self) -> u32 {
        if matches!(self.0.spec.work, Work::Map(_)) {
            // If the worker has gone, the task has failed.
            self.0.number_used.call_once(|| drop(self.ask(Request::NumberUsed)));
        }
        self.0.spec.number
    }

    /// How often the task has been started before. Runs that follow a death under `--skip-bad-records` add 1,000.
    pub fn attempt(&self) -> u32 {
        self.0.spec.attempt
    }

    /// Where a file is that was shipped with `--file` or `--archive`.
    pub fn side_file(&self, name: &str) -> PathBuf {
        self.0.folder.join(name)
    }

    /// Adds to a counter. For one that is added to on most records, [`counter`](Self::counter) is quicker.
    pub fn count(&self, group: &str, name: &str, amount: i64) {
        self.counter(group, name).add(amount);
    }

    /// The counter of this name. A task that makes more than 1,000 fails.
    pub fn counter(&self, group: &str, name: &str) -> Counter {
        lock(&self.0.counters).find(group, name).cloned().unwrap_or_else(|| {
            self.fail(Fault::Code(format!("the counter {group}.{name} is over the limit of {MAX_COUNTERS} counters")));
            Counter::default()
        })
    }

    /// Tells whoever watches the job what the task is doing. It counts as progress.
    pub fn set_status(&self, status: impl Into<String>) {
        let mut status = status.into();
        status.truncate(status.floor_char_boundary(1024));
        *lock(&self.0.status) = Some(status);
        self.progress();
    }

    /// Shows that the task is alive, so that `--task-timeout` spares long work on one record.
    #[inline]
    pub fn progress(&self) {
        self.0.vitals.beat();
    }

    #[doc(hidden)]
    #[inline]
    pub fn spec(&self) -> &protocol::Task {
        &self.0.spec
    }

    #[doc(hidden)]
    #[inline]
    pub fn vitals(&self) -> &Vitals {
        &self.0.vitals
    }

    #[doc(hidden)]
    pub fn csv_options(&self) -> Result<&CsvOptions, Fault> {
        let fetch = || match self.0.host.ask(Request::CsvOptions)? {
            (Reply::Json(json), _) => serde_json::from_str(&json).ok(),
            _ => None,
        };
        self.0.csv.get_or_init(fetch).as_ref().ok_or_else(|| self.fail(Fault::Worker))
    }

    pub(crate) fn new(spec: protocol::Task, vitals: Vitals, host: Arc<dyn Host>, folder: PathBuf) -> Self {
        let (counters, status, skipped, fault, csv) = Default::default();
        let budget = Budget::new(spec.memory_bytes);
        let number_used = Once::new();
        Self(Arc::new(Shared {
            spec,
            budget,
            vitals,
            host,
            folder,
            counters,
            status,
            skipped,
            fault,
            csv,
            number_used,
        }))
    }

    #[inline]
    pub(crate) fn budget(&self) -> Budget {
        self.0.budget
    }

    pub(crate) fn is_trial(&self) -> bool {
        self.0.spec.selection.trial.is_some()
    }

    pub(crate) fn tally(&self, name: &str) -> Tally {
        Tally(self.counter("task", name))
    }

    /// Notes that this many more stored bytes of the input have been read.
    pub(crate) fn consume(&self, bytes: usize) {
        self.vitals().set_consumed_bytes(self.vitals().consumed_bytes() + bytes as u64);
        self.progress();
    }

    pub(crate) fn note_skipped(&self, skipped: Skipped) {
        lock(&self.0.skipped).push(skipped);
    }

    /// Does work for which no record is to blame, from within the user's code. After an error the stage stays.
    #[inline]
    pub(crate) fn in_engine<T, E>(&self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let stage = self.vitals().stage();
        self.vitals().set_stage(Stage::Engine);
        work().inspect(|_| self.vitals().set_stage(stage))
    }

    /// Dooms the task, and returns its first fault. That is the one reported, whatever the user's code makes of it.
    pub(crate) fn fail(&self, fault: Fault) -> Fault {
        self.0.fault.get_or_init(|| fault).clone()
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<(), Fault> {
        self.0.fault.get().map_or(Ok(()), |fault| Err(fault.clone()))
    }

    pub(crate) fn scratch_failed(&self, cause: io::Error) -> Fault {
        self.fail(Fault::Machine(format!("cannot use the scratch folder {}: {cause}", self.spec().scratch.display())))
    }

    pub(crate) fn ask(&self, request: Request) -> Result<(Reply, Option<File>), Fault> {
        self.0.host.ask(request).ok_or_else(|| self.fail(Fault::Worker))
    }

    /// Where this reduce task's part of a map's output is.
    pub(crate) fn segment(&self, map: u32) -> Result<(File, Range<u64>), Fault> {
        match self.ask(Request::Segment { map })? {
            (Reply::Range { start, lead, length, .. }, Some(file)) => Ok((file, start + lead..start + lead + length)),
            _ => Err(self.fail(Fault::Worker)),
        }
    }
}

/// What is locked here stays valid if the user's code panics.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
