//! Running a whole job inside a test.

mod host;
mod run;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::input::Unpacked;
use crate::protocol::{self, Codec, Counters, CsvOptions, HeavyKey, Selection, Skipped};
use crate::{Job, Program, Result, kv};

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
pub struct Trial {
    program: Program,
    setup: protocol::Setup,
    csv: CsvOptions,
    files: BTreeMap<String, Arc<Vec<u8>>>,
    side_files: BTreeMap<String, Vec<u8>>,
    reducers: Option<u32>,
    split_bytes: u64,
    memory_bytes: u64,
    compress_shuffle: bool,
    map_selection: Selection,
    reduce_selection: Selection,
}

impl Trial {
    /// A trial of the job `J`, with no input yet.
    pub fn of<J: Job>() -> Self {
        Self::new(Program::new().job::<J>("trial"), protocol::Setup::default())
    }

    /// Adds an input file. Files are taken in the order of their paths.
    pub fn file(mut self, path: &str, bytes: impl AsRef<[u8]>) -> Self {
        self.files.insert(path.into(), Arc::new(bytes.as_ref().to_vec()));
        self
    }

    /// Like `--param`.
    pub fn param(mut self, name: &str, value: impl ToString) -> Self {
        self.setup.params.insert(name.into(), value.to_string());
        self
    }

    /// Like `--file`.
    pub fn side_file(mut self, name: &str, bytes: impl AsRef<[u8]>) -> Self {
        self.side_files.insert(name.into(), bytes.as_ref().to_vec());
        self
    }

    /// Like `--reducers`. The default is the job's own, or 1.
    pub fn reducers(self, reducers: u32) -> Self {
        Self { reducers: Some(reducers), ..self }
    }

    /// Like `--split-size`.
    pub fn split_bytes(self, split_bytes: u64) -> Self {
        Self { split_bytes: split_bytes.max(1), ..self }
    }

    /// Runs the job. The error of one that fails names the record or key.
    pub fn run(&self) -> Result<Results> {
        run::Run::new(self)?.run()
    }

    #[doc(hidden)]
    pub fn new(program: Program, setup: protocol::Setup) -> Self {
        Self {
            program,
            setup,
            csv: CsvOptions::NONE,
            files: BTreeMap::new(),
            side_files: BTreeMap::new(),
            reducers: None,
            split_bytes: 64 << 20,
            memory_bytes: 16 << 20,
            compress_shuffle: false,
            map_selection: Selection::default(),
            reduce_selection: Selection::default(),
        }
    }

    #[doc(hidden)]
    pub fn options(mut self, change: impl FnOnce(&mut protocol::Setup)) -> Self {
        change(&mut self.setup);
        self
    }

    #[doc(hidden)]
    pub fn csv_options(self, csv: CsvOptions) -> Self {
        Self { csv, ..self }
    }

    #[doc(hidden)]
    pub fn engine(self, memory_bytes: u64, compress_shuffle: bool) -> Self {
        Self { memory_bytes, compress_shuffle, ..self }
    }

    /// Gives these to every map and to every reduce. A map that is a trial ends the job.
    #[doc(hidden)]
    pub fn selections(self, map_selection: Selection, reduce_selection: Selection) -> Self {
        Self { map_selection, reduce_selection, ..self }
    }
}

/// What a [`Trial`] wrote and counted.
#[derive(Clone, Debug, Default)]
pub struct Results {
    files: BTreeMap<String, Vec<u8>>,
    counters: Counters,
    #[doc(hidden)]
    pub skipped: Vec<Skipped>,
    #[doc(hidden)]
    pub heavy_keys: Vec<HeavyKey>,
    #[doc(hidden)]
    pub map_digests: Vec<u64>,
}

impl Results {
    /// The part files in name order, as `dfs cat --text` shows them, with U+FFFD for what is not UTF-8.
    ///
    /// # Panics
    /// If the job wrote a file that opens like a kv file and is none.
    pub fn text(&self) -> String {
        let mut text = Vec::new();
        for (name, stored) in self.files().filter(|(name, _)| !name.starts_with('_')) {
            show(name, stored, &mut text).unwrap_or_else(|cause| panic!("cannot show {name}: {cause}"));
        }
        String::from_utf8_lossy(&text).into_owned()
    }

    /// The name and bytes of each file, in name order.
    pub fn files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.files.iter().map(|(name, bytes)| (name.as_str(), bytes.as_slice()))
    }

    /// The bytes of one file, such as `part-00000`.
    pub fn file(&self, name: &str) -> Option<&[u8]> {
        self.files.get(name).map(Vec::as_slice)
    }

    /// The sum of a counter over all tasks.
    pub fn counter(&self, group: &str, name: &str) -> i64 {
        self.counters.get(group).and_then(|names| names.get(name)).copied().unwrap_or(0)
    }
}

fn show(name: &str, stored: &[u8], text: &mut Vec<u8>) -> std::io::Result<()> {
    let mut bytes = Vec::new();
    Unpacked::new(stored, Codec::of_path(name))?.into_stream().read_to_end(&mut bytes)?;
    if kv::has_magic(&bytes) {
        return kv::to_text(bytes.as_slice(), text);
    }
    text.append(&mut bytes);
    Ok(())
}
