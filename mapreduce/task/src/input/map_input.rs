//! A map task's input: the records of its file splits that its selection lets through.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use super::read_context::{TaskReadContext, fail_reading};
use super::small_files::SmallFiles;
use super::worker_file::WorkerFile;
use crate::error::{Error, Result};
use crate::file::{InputFile, RandomAccess};
use crate::formats::{BatchLimit, InputFormat, RecordReader};
use crate::protocol::{Fault, FileSplit, SkippedRecord};
use crate::record::{Batch, Block, RecordKind};
use crate::task::{Choice, EngineCounter, RecordSelector, Task};
use crate::value::render;

/// A copy of an input file, for a program to open.
pub struct LocalCopy {
    /// The path that the job knows the file by.
    pub path: String,
    /// Where the copy is on this machine.
    pub local: PathBuf,
}

/// The file split that is being read.
struct OpenSplit {
    index: u32,
    file: InputFile,
    range: Range<u64>,
    reader: Box<dyn RecordReader>,
    /// How many more records may be read, and up to how many bytes in all.
    limit: BatchLimit,
}

/// The records of a map task, in blocks.
pub struct MapInput {
    task: Task,
    format: Arc<dyn InputFormat>,
    file_splits: Vec<FileSplit>,
    /// The indexes of the file splits that have not been opened.
    unopened: Range<u32>,
    small_files: SmallFiles,
    open: Option<OpenSplit>,
    /// The file of the split that was opened last. A sample has many splits of one file.
    last_file: Option<InputFile>,
    selector: RecordSelector,
    /// The number of the next record within the task.
    next_number: u64,
    /// How much is read of each file split. Only a sample has a limit.
    split_limit: BatchLimit,
    records: EngineCounter,
    bytes: EngineCounter,
}

impl MapInput {
    pub(crate) fn new(task: &Task, format: Arc<dyn InputFormat>, file_splits: &[FileSplit]) -> Self {
        Self {
            task: task.clone(),
            format,
            file_splits: file_splits.to_vec(),
            unopened: 0..file_splits.len() as u32,
            small_files: SmallFiles::new(task, file_splits),
            open: None,
            last_file: None,
            selector: RecordSelector::new(task, "map"),
            next_number: 0,
            split_limit: BatchLimit::NONE,
            records: task.engine_counter("map_input_records"),
            bytes: task.engine_counter("map_input_bytes"),
        }
    }

    /// Reads only about this much in all, an equal share from the start of each file split.
    pub(crate) fn sampling(self, records: u64, bytes: u64) -> Self {
        let splits = self.file_splits.len().max(1) as u64;
        let (records, input_bytes) = (records.div_ceil(splits), bytes.div_ceil(splits));
        Self { split_limit: BatchLimit { records, input_bytes, as_stored: false }, ..self }
    }

    fn is_sample(&self) -> bool {
        self.split_limit != BatchLimit::NONE
    }

    /// Whether a block may go to the job whole.
    pub(crate) fn gives_lines(&self) -> bool {
        self.format.records_are_lines() && !self.selector.is_careful()
    }

    /// The next records, each ended by LF. A run with `Selection::careful` gets them one at a time.
    pub fn next_block(&mut self) -> Result<Option<Block<'_>>> {
        while !self.selector.is_past(self.next_number) {
            let mut open = match self.open.take() {
                Some(open) => open,
                None => match self.next_file_split() {
                    Some((index, split)) => self.open_split(index, &split)?,
                    None => break,
                },
            };
            let (number, choice) = (self.next_number, self.selector.choose(self.next_number));
            let records = self.advance(&mut open, choice)?;
            if records == 0 {
                continue;
            }
            self.next_number += records as u64;
            if choice == Choice::Take {
                self.records.add(records);
                // A careful run may be the one that names a bad record, and a record is named by its start.
                let reached =
                    if self.selector.is_careful() { open.reader.batch().offset } else { open.reader.offset() };
                self.task.shared_progress().set_record(self.next_number, open.index, reached);
                let open = self.open.insert(open);
                return Ok(Some(Block { batch: open.reader.batch(), file_split: open.index, number }));
            }
            if choice == Choice::Skip {
                self.save_skipped(open.index, open.reader.batch())?;
            }
            self.open = Some(open);
        }
        Ok(None)
    }

    fn next_file_split(&mut self) -> Option<(u32, FileSplit)> {
        let left_out = &self.task.spec().selection.skip_file_splits;
        let index = self.unopened.find(|index| left_out.binary_search(index).is_err())?;
        Some((index, self.file_splits[index as usize].clone()))
    }

    fn open_split(&mut self, index: u32, split: &FileSplit) -> Result<OpenSplit, Fault> {
        let fetched = if self.is_sample() { None } else { self.small_files.take(&self.task, index, split)? };
        let bytes: Arc<dyn RandomAccess> = match fetched {
            Some(bytes) => Arc::new(bytes),
            None => Arc::new(WorkerFile::new(&self.task, index, split)),
        };
        let file = match self.last_file.take().filter(|last| last.path() == split.path) {
            Some(last) => last.reopen(bytes),
            None => InputFile::new(&split.path, bytes),
        };
        self.last_file = Some(file.clone());

        let mut range = split.start..split.end;
        let is_first_of_file = index == 0 || self.file_splits[index as usize - 1].path != split.path;
        let mut open = || {
            // A file that can be read only from its start is sampled there, wherever its first split lies.
            if self.is_sample() && is_first_of_file && range.start > 0 && !self.format.is_splittable(&file)? {
                range.start = 0;
            }
            self.format.open_split(&file, range.clone(), Rc::new(TaskReadContext(self.task.clone())))
        };
        let reader = open().map_err(|error| self.unreadable(index, &file, &range, error))?;
        Ok(OpenSplit { index, file, range, reader, limit: self.split_limit })
    }

    /// Moves to the split's next batch, and returns the number of its records.
    fn advance(&mut self, open: &mut OpenSplit, choice: Choice) -> Result<usize, Fault> {
        let limit = match open.limit {
            BatchLimit { records: 0, .. } => return Ok(0),
            limit if self.selector.is_careful() => BatchLimit {
                records: limit.records.min(self.selector.run_length(self.next_number)),
                as_stored: choice != Choice::Take,
                ..limit
            },
            limit => limit,
        };
        let bytes_before = open.reader.input_bytes();
        let advanced = open.reader.advance(limit);
        let records = advanced.map_err(|error| self.unreadable(open.index, &open.file, &open.range, error))?;
        self.bytes.add((open.reader.input_bytes() - bytes_before) as usize);
        if self.is_sample() {
            open.limit.records -= records as u64;
        }
        Ok(records)
    }

    fn unreadable(&self, file_split: u32, file: &InputFile, range: &Range<u64>, error: Error) -> Fault {
        fail_reading(&self.task, error, |message| {
            let is_first_of_several = range.start == 0 && range.end < file.size();
            match is_first_of_several && matches!(self.format.is_splittable(file), Ok(false)) {
                true => Fault::BadUnsplitFile { file_split, message },
                false => Fault::BadFile { file_split, message },
            }
        })
    }

    /// Reports a bad record and saves it. The batch holds that record alone, as it is stored.
    fn save_skipped(&mut self, file_split: u32, Batch { bytes, offset, origin, .. }: Batch) -> Result<(), Fault> {
        self.task.note_skipped(match origin.is_member {
            true => SkippedRecord::InMember { path: origin.path.clone(), offset },
            false => SkippedRecord::Record { file_split, offset },
        });
        let (record, mut text) = (&bytes[..bytes.len() - 1], Vec::new());
        let has_text = match origin.kind {
            RecordKind::KvPair | RecordKind::KvPairAsText => render::text(record, &mut text).is_ok(),
            RecordKind::Encoded(as_text) => as_text(record).map(|shown| text = shown.into_bytes()).is_ok(),
            _ => false,
        };
        self.selector.save(if has_text { &text } else { record })
    }

    /// Copies the next file as it is stored, and counts it as one record. A program may do what it likes to the copy.
    pub fn next_file(&mut self) -> Result<Option<LocalCopy>> {
        let Some((index, path)) = self.next_whole_file()? else { return Ok(None) };
        let folder = self.task.spec().scratch.join(format!("input-{index}"));
        fs::create_dir_all(&folder).map_err(|cause| self.task.scratch_failed(cause))?;
        let local = folder.join(Path::new(&path).file_name().unwrap_or("input".as_ref()));
        self.copy_file(index, &local)?;
        Ok(Some(LocalCopy { path, local }))
    }

    /// Moves to the next file, and counts it as one record. Returns its file split's index, and its path.
    pub fn next_whole_file(&mut self) -> Result<Option<(u32, String)>> {
        while !self.selector.is_past(self.next_number)
            && let Some((index, file_split)) = self.next_file_split()
        {
            self.next_number += 1;
            match self.selector.choose(self.next_number - 1) {
                Choice::Take => {}
                Choice::Pass => continue,
                Choice::Skip => {
                    self.task.note_skipped(SkippedRecord::Record { file_split: index, offset: 0 });
                    self.selector.save(file_split.path.as_bytes())?;
                    continue;
                }
            }
            self.records.add(1);
            self.bytes.add(file_split.file_bytes as usize);
            self.task.shared_progress().set_record(self.next_number, index, 0);
            return Ok(Some((index, file_split.path)));
        }
        Ok(None)
    }

    /// The file of the file split with this index, as it is stored. Nothing is read yet.
    pub(crate) fn open_file(&self, index: u32) -> InputFile {
        let file_split = &self.file_splits[index as usize];
        InputFile::new(&file_split.path, Arc::new(WorkerFile::new(&self.task, index, file_split)))
    }

    /// Copies the file of the file split with this index, as it is stored.
    pub fn copy_file(&mut self, index: u32, to: &Path) -> Result<(), Fault> {
        let file_split = &self.file_splits[index as usize];
        let copied = match self.small_files.take(&self.task, index, file_split)? {
            Some(bytes) => fs::write(to, bytes),
            None => File::create(to).and_then(|mut copy| {
                let stored = WorkerFile::new(&self.task, index, file_split).reader(0..file_split.file_bytes);
                let buffer_bytes = file_split.file_bytes.min(self.task.budget().io_bytes as u64) as usize;
                io::copy(&mut io::BufReader::with_capacity(buffer_bytes, stored), &mut copy).map(drop)
            }),
        };
        copied.map_err(|cause| self.task.scratch_failed(cause))
    }

    pub(crate) fn finish(self) -> Result<(), Fault> {
        self.selector.finish()
    }
}
