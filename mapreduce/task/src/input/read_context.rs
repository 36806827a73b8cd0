//! Runs a format within a task: gives it what it may ask for, and turns its errors into the task's fault.

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use super::worker_file::WorkerFile;
use crate::error::{Error, FormatError, OptionsError, Result};
use crate::file::InputFile;
use crate::formats::{CsvOptions, InputFormat, MemberError, ReadContext, TableOptions};
use crate::protocol::{Fault, FileSplit, Work};
use crate::task::Task;

pub(super) struct TaskReadContext(pub Task);

impl ReadContext for TaskReadContext {
    fn buffer_bytes(&self) -> usize {
        self.0.budget().io_bytes
    }

    fn scratch(&self) -> &Path {
        &self.0.spec().scratch
    }

    fn csv_options(&self) -> Result<&CsvOptions> {
        Ok(self.0.csv_options()?)
    }

    fn table_options(&self) -> Result<&TableOptions> {
        Ok(self.0.table_options()?)
    }

    /// Only maps count, since a plan task reads what a map will read again.
    fn count(&self, name: &str, amount: usize) {
        if matches!(self.0.spec().work, Work::Map(_)) {
            self.0.engine_counter(name).add(amount);
        }
    }
}

/// The work of a plan task that scans one whole file.
pub(crate) fn plan_splits(
    task: &Task,
    format: &dyn InputFormat,
    whole: &FileSplit,
    split_bytes: u64,
) -> Result<Vec<u64>, Fault> {
    let file = InputFile::new(&whole.path, Arc::new(WorkerFile::new(task, 0, whole)));
    let cuts = format.plan_splits(&file, split_bytes, Rc::new(TaskReadContext(task.clone())));
    cuts.map_err(|error| fail_reading(task, error, |message| Fault::BadFile { file_split: 0, message }))
}

/// Fails the task. `bad_file` makes the fault if the file is the cause. If the task has already failed for another
/// reason, such as a cut stream, that fault stands.
pub(super) fn fail_reading(task: &Task, error: Error, bad_file: impl FnOnce(String) -> Fault) -> Fault {
    let (place, cause) = match error.downcast::<MemberError>() {
        Ok(error) => (format!("its member {}: ", error.name), error.cause),
        Err(error) => (String::new(), error),
    };
    if let Some(fault) = cause.downcast_ref::<Fault>() {
        return task.fail(fault.clone());
    }
    if cause.is::<OptionsError>() {
        return task.fail(Fault::Usage(cause.to_string()));
    }
    let message = match cause.downcast_ref::<io::Error>() {
        Some(error) if error.kind() == io::ErrorKind::StorageFull => return task.scratch_failed(error.kind().into()),
        Some(error) if !error.get_ref().is_some_and(|inner| inner.is::<FormatError>()) => {
            format!("{place}it is cut short or corrupt ({error})")
        }
        _ => format!("{place}{cause}"),
    };
    task.check().err().unwrap_or_else(|| task.fail(bad_file(message)))
}
