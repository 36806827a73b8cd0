//! Whole jobs on the real engine, against obvious implementations.

mod archives;
mod csv_files;
mod engine;
mod failures;
mod formats;
mod output;
mod splits;

use chunkmill_job::{Emitter, Job, Record, Result, Setup};
use chunkmill_task::in_memory::InMemoryJob;
use chunkmill_task::protocol;

/// Writes each record's offset and its escaped bytes.
struct Records;

impl Job for Records {
    type Key<'a> = u64;
    type Value = String;

    fn new(setup: &mut Setup<Self>) -> Result<Self> {
        setup.default_reducers(0);
        Ok(Self)
    }

    fn map(&mut self, record: Record, out: &mut Emitter<Self>) -> Result {
        out.emit(record.offset(), record.escape_ascii().to_string());
        Ok(())
    }
}

fn records(change: impl FnOnce(&mut protocol::InputOptions)) -> InMemoryJob {
    InMemoryJob::of::<Records>().options(|setup| change(&mut setup.input))
}

fn failure(trial: InMemoryJob) -> String {
    trial.run().unwrap_err().to_string()
}
