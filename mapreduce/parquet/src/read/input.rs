//! Parquet as a job's input format. A record is a row as JSON or a batch of rows, and its offset is a row's number.

use std::ops::Range;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use arrow_array::RecordBatch;
use chunkmill_task::error::Result;
use chunkmill_task::file::InputFile;
use chunkmill_task::formats::{BatchLimit, InputFormat, ReadContext, RecordReader, Splitting};
use chunkmill_task::record::{Batch, RecordKind, RecordOrigin, Span};

use super::footer::Footer;
use super::rows::Rows;
use super::selection::TableSelection;
use crate::values::JsonRows;

pub struct ParquetInput {
    as_batches: bool,
    selection: OnceLock<Option<Arc<TableSelection>>>,
}

/// The columns behind a block of records.
pub struct DecodedBatch {
    pub batch: RecordBatch,
    /// The number of each row within its file.
    pub row_numbers: Vec<u64>,
    /// Whether the whole batch is one record. Otherwise each row is one.
    pub is_one_record: bool,
}

impl ParquetInput {
    pub fn new(as_batches: bool) -> Self {
        Self { as_batches, selection: OnceLock::new() }
    }

    /// The file's footer and what to read of it, unless its folders rule it out.
    fn open(&self, file: &InputFile, context: &dyn ReadContext) -> Result<Option<(Footer, Arc<TableSelection>)>> {
        let options = context.table_options()?;
        let shared = match self.selection.get() {
            Some(shared) => shared,
            None => {
                let selection = TableSelection::of_job(options)?;
                self.selection.get_or_init(|| selection.map(Arc::new))
            }
        };
        if shared.as_ref().is_some_and(|selection| !selection.may_want(file.path())) {
            return Ok(None);
        }
        let footer = Footer::read(file)?;
        let selection =
            shared.clone().map_or_else(|| TableSelection::new(footer.schema.clone(), options).map(Arc::new), Ok)?;
        Ok(Some((footer, selection)))
    }
}

impl InputFormat for ParquetInput {
    /// The scan reads only the footer.
    fn splitting(&self) -> Splitting {
        Splitting::ByScan
    }

    fn is_splittable(&self, _: &InputFile) -> Result<bool> {
        Ok(true)
    }

    /// Cuts at the first row group that starts after each multiple of `split_bytes`.
    fn plan_splits(&self, file: &InputFile, split_bytes: u64, context: Rc<dyn ReadContext>) -> Result<Vec<u64>> {
        let Some((footer, _)) = self.open(file, &*context)? else { return Ok(Vec::new()) };
        let mut starts = Vec::from_iter(footer.row_group_starts());
        starts.dedup_by_key(|start| *start / split_bytes.max(1));
        Ok(starts.into_iter().skip(1).collect())
    }

    fn open_split(
        &self,
        file: &InputFile,
        split: Range<u64>,
        context: Rc<dyn ReadContext>,
    ) -> Result<Box<dyn RecordReader>> {
        let opened = self.open(file, &*context)?;
        let rows = opened.map(|(footer, selection)| Rows::open(file, footer, split, selection)).transpose()?;
        match &rows {
            None => context.count("files_ruled_out", 1),
            Some(rows) if rows.skipped_groups > 0 => context.count("row_groups_ruled_out", rows.skipped_groups),
            Some(_) => {}
        }
        Ok(Box::new(ParquetReader {
            rows,
            as_batches: self.as_batches,
            context,
            origin: RecordOrigin { path: file.path().to_owned(), is_member: false, kind: RecordKind::Bytes },
            text: Vec::new(),
            spans: Vec::new(),
            given: (0..0, 0..0),
            input_bytes: 0,
        }))
    }
}

struct ParquetReader {
    rows: Option<Rows>,
    as_batches: bool,
    context: Rc<dyn ReadContext>,
    origin: RecordOrigin,
    /// The records of the decoded batch.
    text: Vec<u8>,
    spans: Vec<Span>,
    /// The spans and the bytes of those that were given last.
    given: (Range<usize>, Range<usize>),
    input_bytes: u64,
}

impl ParquetReader {
    fn load(&mut self, batch: RecordBatch, row_numbers: Vec<u64>, as_stored: bool) -> Result {
        self.text.clear();
        self.spans.clear();
        self.given = (0..0, 0..0);
        if !self.as_batches || as_stored {
            let rows = JsonRows::new(&batch)?;
            for (row, &offset) in row_numbers.iter().enumerate() {
                let start = self.text.len();
                rows.write(row, &mut self.text);
                self.spans.push(Span { length: self.text.len() - start, offset });
                self.text.push(b'\n');
            }
        } else {
            // The engine counts the batch as one record, and users expect rows.
            self.context.count("map_input_records", batch.num_rows() - 1);
            self.input_bytes += batch.get_array_memory_size() as u64;
            self.text.push(b'\n');
        }
        if self.as_batches {
            self.spans = vec![Span { length: self.text.len() - 1, offset: row_numbers[0] }];
        }
        self.origin.kind =
            RecordKind::Columnar(Box::new(DecodedBatch { batch, row_numbers, is_one_record: self.as_batches }));
        Ok(())
    }
}

impl RecordReader for ParquetReader {
    fn advance(&mut self, limit: BatchLimit) -> Result<usize> {
        if self.input_bytes >= limit.input_bytes {
            return Ok(0);
        }
        if self.given.0.end == self.spans.len() {
            let next = self.rows.as_mut().map(Rows::next_batch).transpose()?.flatten();
            let Some((batch, row_numbers)) = next else { return Ok(0) };
            self.load(batch, row_numbers, limit.as_stored)?;
        }
        let (first, start) = (self.given.0.end, self.given.1.end);
        let records = limit.records.min((self.spans.len() - first) as u64) as usize;
        let length: usize = self.spans[first..][..records].iter().map(|span| span.length + 1).sum();
        self.given = (first..first + records, start..start + length);
        self.input_bytes += length as u64;
        Ok(records)
    }

    fn batch(&self) -> Batch<'_> {
        let spans = &self.spans[self.given.0.clone()];
        Batch { bytes: &self.text[self.given.1.clone()], spans, offset: spans[0].offset, origin: &self.origin }
    }

    fn offset(&self) -> u64 {
        self.spans[self.given.0.clone()].last().map_or(0, |span| span.offset + 1)
    }

    fn input_bytes(&self) -> u64 {
        self.input_bytes
    }
}
