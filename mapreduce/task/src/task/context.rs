//! The state that all parts of one task share.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, Once, OnceLock, PoisonError};

use serde::de::DeserializeOwned;

use super::counters::{Counter, CounterRegistry, EngineCounter};
use crate::formats::{CsvOptions, TableOptions};
use crate::limits::{MAX_COUNTERS, MemoryBudget};
use crate::page_cache;
use crate::protocol::{
    Counters, Fault, Phase, SharedProgress, SkippedRecord, TaskRequest, TaskSpec, Work, WorkerReply, counter_overflow,
};

/// Answers a task's requests: its worker, or the stand-in of a job that runs in memory.
pub(crate) trait WorkerConnection: Send + Sync {
    /// `None` if the worker has gone.
    fn ask(&self, request: TaskRequest) -> Option<(WorkerReply, Option<File>)>;
}

/// The task that the code runs in. It is cheap to clone, and can be used from any thread.
#[derive(Clone)]
pub struct Task(Arc<TaskInner>);

struct TaskInner {
    spec: TaskSpec,
    budget: MemoryBudget,
    releases_segments: bool,
    shared_progress: SharedProgress,
    worker: Arc<dyn WorkerConnection>,
    /// Where the shipped files are.
    folder: PathBuf,
    counters: Mutex<CounterRegistry>,
    status: Mutex<Option<String>>,
    skipped: Mutex<Vec<SkippedRecord>>,
    fault: OnceLock<Fault>,
    csv: OnceLock<Option<CsvOptions>>,
    table: OnceLock<Option<TableOptions>>,
    number_used: Once,
}

impl Task {
    /// The task's number among the maps or among the reduces, from 0.
    /// `--incremental` reuses the output of a map that asks for it only under the same number.
    pub fn number(&self) -> u32 {
        if matches!(self.0.spec.work, Work::Map(_)) {
            // If the worker has gone, the task has failed.
            self.0.number_used.call_once(|| drop(self.ask(TaskRequest::NumberUsed)));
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
        self.0.shared_progress.heartbeat();
    }

    #[inline]
    pub(crate) fn spec(&self) -> &TaskSpec {
        &self.0.spec
    }

    #[inline]
    pub(crate) fn shared_progress(&self) -> &SharedProgress {
        &self.0.shared_progress
    }

    pub(crate) fn csv_options(&self) -> Result<&CsvOptions, Fault> {
        self.ask_once(&self.0.csv, TaskRequest::CsvOptions)
    }

    pub(crate) fn table_options(&self) -> Result<&TableOptions, Fault> {
        self.ask_once(&self.0.table, TaskRequest::TableOptions)
    }

    fn ask_once<'a, T: DeserializeOwned>(
        &self,
        kept: &'a OnceLock<Option<T>>,
        request: TaskRequest,
    ) -> Result<&'a T, Fault> {
        let fetch = || match self.0.worker.ask(request)? {
            (WorkerReply::Json(json), _) => serde_json::from_str(&json).ok(),
            _ => None,
        };
        kept.get_or_init(fetch).as_ref().ok_or_else(|| self.fail(Fault::Worker))
    }

    pub(crate) fn new(
        spec: TaskSpec,
        shared_progress: SharedProgress,
        worker: Arc<dyn WorkerConnection>,
        folder: PathBuf,
    ) -> Self {
        let (counters, status, skipped, fault, csv, table) = Default::default();
        let budget = MemoryBudget::new(spec.memory_bytes);
        let releases_segments = page_cache::releases_segments(&spec);
        let number_used = Once::new();
        Self(Arc::new(TaskInner {
            spec,
            budget,
            releases_segments,
            shared_progress,
            worker,
            folder,
            counters,
            status,
            skipped,
            fault,
            csv,
            table,
            number_used,
        }))
    }

    /// A task with the same worker and files, but with counters, progress and faults of its own.
    pub(crate) fn helper(&self, spec: TaskSpec) -> io::Result<Self> {
        Ok(Self::new(spec, SharedProgress::create()?, self.0.worker.clone(), self.0.folder.clone()))
    }

    pub(crate) fn counter_totals(&self) -> Counters {
        lock(&self.0.counters).totals()
    }

    pub(crate) fn check_counters(&self) -> Result<(), Fault> {
        let counters = lock(&self.0.counters);
        counters.overflowed().map_or(Ok(()), |(group, name)| Err(Fault::Usage(counter_overflow(group, name))))
    }

    pub(crate) fn status(&self) -> Option<String> {
        lock(&self.0.status).clone()
    }

    pub(crate) fn take_skipped(&self) -> Vec<SkippedRecord> {
        std::mem::take(&mut lock(&self.0.skipped))
    }

    #[inline]
    pub(crate) fn budget(&self) -> MemoryBudget {
        self.0.budget
    }

    pub(crate) fn releases_segments(&self) -> bool {
        self.0.releases_segments
    }

    pub(crate) fn is_trial(&self) -> bool {
        self.0.spec.selection.trial.is_some()
    }

    pub(crate) fn engine_counter(&self, name: &str) -> EngineCounter {
        EngineCounter(self.counter("task", name))
    }

    /// Notes that this many more stored bytes of the input have been read.
    pub(crate) fn consume(&self, bytes: usize) {
        self.shared_progress().set_consumed_bytes(self.shared_progress().consumed_bytes() + bytes as u64);
        self.progress();
    }

    pub(crate) fn note_skipped(&self, skipped: SkippedRecord) {
        lock(&self.0.skipped).push(skipped);
    }

    /// Does the engine's work from within the user's code, so that a crash meanwhile is not attributed to a record.
    /// After an error the phase stays at `Engine`.
    #[inline]
    pub(crate) fn in_engine<T, E>(&self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let phase = self.shared_progress().phase();
        self.shared_progress().set_phase(Phase::Engine);
        work().inspect(|_| self.shared_progress().set_phase(phase))
    }

    /// Fails the task, and returns its first fault. That fault is reported even if the user's code ignores the error.
    pub(crate) fn fail(&self, fault: Fault) -> Fault {
        self.0.fault.get_or_init(|| fault).clone()
    }

    /// Returns the fault, if the task has failed.
    #[inline(always)]
    pub(crate) fn check(&self) -> Result<(), Fault> {
        #[cold]
        fn copy(fault: &Fault) -> Fault {
            fault.clone()
        }
        match self.0.fault.get() {
            None => Ok(()),
            Some(fault) => Err(copy(fault)),
        }
    }

    pub(crate) fn scratch_failed(&self, cause: io::Error) -> Fault {
        self.fail(Fault::io(format_args!("cannot use the scratch folder {}", self.spec().scratch.display()), &cause))
    }

    pub(crate) fn ask(&self, request: TaskRequest) -> Result<(WorkerReply, Option<File>), Fault> {
        self.0.worker.ask(request).ok_or_else(|| self.fail(Fault::Worker))
    }

    /// Where this reduce task's part of a map's output is.
    pub(crate) fn segment(&self, map: u32) -> Result<(File, Range<u64>), Fault> {
        match self.ask(TaskRequest::Segment { map })? {
            (WorkerReply::Range { start, lead, length, .. }, Some(file)) => {
                Ok((file, start + lead..start + lead + length))
            }
            _ => Err(self.fail(Fault::Worker)),
        }
    }
}

/// Locks a mutex even if it is poisoned. What is locked this way stays valid when the user's code panics.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
