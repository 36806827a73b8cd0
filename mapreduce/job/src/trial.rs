//! Running a whole job inside a test.

use chunkmill_task::error::Result;
use chunkmill_task::in_memory::{InMemoryJob, InMemoryResults};
use chunkmill_task::typed::Job;

/// Runs a job on the real engine, in this thread, with its input and output in memory.
///
/// ```
/// # use chunkmill_job::*;
/// # struct Lengths;
/// # impl Job for Lengths {
/// #     type Key<'a> = usize;
/// #     type Value = String;
/// #     fn new(_: &mut Setup<Self>) -> Result<Self> { Ok(Self) }
/// #     fn map(&mut self, line: Record, out: &mut Emitter<Self>) -> Result { Ok(out.emit(line.len(), line.text()?)) }
/// # }
/// let results = Trial::of::<Lengths>().file("in.txt", "three\none\n").run()?;
/// assert_eq!(results.text(), "3\tone\n5\tthree\n");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Trial(InMemoryJob);

impl Trial {
    /// A trial of the job `J`, with no input yet.
    pub fn of<J: Job>() -> Self {
        Self(InMemoryJob::of::<J>())
    }

    /// Adds an input file. Files are taken in the order of their paths.
    pub fn file(self, path: &str, bytes: impl AsRef<[u8]>) -> Self {
        Self(self.0.file(path, bytes))
    }

    /// Like `--param`.
    pub fn param(self, name: &str, value: impl ToString) -> Self {
        Self(self.0.param(name, value))
    }

    /// Like `--file`.
    pub fn side_file(self, name: &str, bytes: impl AsRef<[u8]>) -> Self {
        Self(self.0.side_file(name, bytes))
    }

    /// Like `--reducers`. The default is the job's own, or 1.
    pub fn reducers(self, reducers: u32) -> Self {
        Self(self.0.reducers(reducers))
    }

    /// Like `--split-size`.
    pub fn split_bytes(self, split_bytes: u64) -> Self {
        Self(self.0.split_bytes(split_bytes))
    }

    /// Runs the job. The error of one that fails names the record or key.
    pub fn run(&self) -> Result<Results> {
        self.0.run().map(Results)
    }
}

/// What a [`Trial`] wrote and counted.
#[derive(Clone, Debug, Default)]
pub struct Results(InMemoryResults);

impl Results {
    /// The part files in name order, as `dfs cat --text` shows them, with U+FFFD for what is not UTF-8.
    ///
    /// # Panics
    /// If the job wrote a file that starts like a kv file but is not a valid one.
    pub fn text(&self) -> String {
        self.0.text()
    }

    /// The name and bytes of each file, in name order.
    pub fn files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.files()
    }

    /// The bytes of one file, such as `part-00000`.
    pub fn file(&self, name: &str) -> Option<&[u8]> {
        self.0.file(name)
    }

    /// The sum of a counter over all tasks.
    pub fn counter(&self, group: &str, name: &str) -> i64 {
        self.0.counter(group, name)
    }
}
