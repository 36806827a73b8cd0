//! Reads the row groups of one split, as batches with the columns and the rows that the job has asked for.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions, new_null_array};
use arrow_schema::{FieldRef, Fields};
use arrow_select::filter::filter_record_batch;
use chunkmill_task::error::{FormatError, Result, catch_panic};
use chunkmill_task::file::InputFile;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::ColumnChunkMetaData;

use super::column_chunks::ColumnChunks;
use super::footer::{Footer, corrupt};
use super::selection::TableSelection;
use super::statistics::may_hold_wanted_rows;
use crate::values::{conform, fixed_row_bytes, repeat, unite_fields};

const BATCH_BYTES: u64 = 2 << 20;
const MAX_BATCH_ROWS: u64 = 4096;

pub struct Rows {
    file: InputFile,
    footer: Footer,
    selection: Arc<TableSelection>,
    mask: ProjectionMask,
    /// The positions of the file's columns that are used, in ascending order.
    roots: Vec<usize>,
    /// For each of the table's columns, where its values come from.
    sources: Vec<Source>,
    /// The row groups to come, with the numbers of their rows within the file.
    groups: VecDeque<(usize, Range<u64>)>,
    /// The open row group, and the rows that it has yet to give.
    open: Option<(ParquetRecordBatchReader, Range<u64>)>,
    /// How many of the split's row groups the statistics have ruled out.
    pub(super) skipped_groups: usize,
}

enum Source {
    /// The position among the file's columns.
    Stored(usize),
    Folder(String),
    Absent,
}

impl Rows {
    /// A row group belongs to the split in which it starts.
    pub fn open(file: &InputFile, footer: Footer, split: Range<u64>, selection: Arc<TableSelection>) -> Result<Self> {
        let (table, own) = (selection.table.fields(), footer.schema.fields());
        let source =
            |field: &FieldRef| match (selection.folder_value(file.path(), field.name()), own.find(field.name())) {
                (Some(Some(text)), _) => Source::Folder(text),
                (None, Some((root, _))) => Source::Stored(root),
                _ => Source::Absent,
            };
        let sources = Vec::from_iter(table.iter().map(source));
        let root = |source: &Source| if let Source::Stored(root) = source { Some(*root) } else { None };
        let mut roots = Vec::from_iter(sources.iter().filter_map(root));
        roots.sort_unstable();
        let united = unite_fields(table, &Fields::from_iter(roots.iter().map(|&root| own[root].clone())))?;
        let known = table.iter().filter(|field| own.find(field.name()).is_some());
        let is_complete = !selection.has_all_columns || roots.len() == own.len() || known.count() == own.len();
        if !is_complete || united.iter().zip(table).any(|(united, field)| united.data_type() != field.data_type()) {
            return Err(
                FormatError("its columns changed while the job was being submitted; run the job again".into()).into()
            );
        }
        // With no column to decode, only the footer would vouch for the number of rows.
        let mask = match roots[..] {
            [] if !own.is_empty() => ProjectionMask::roots(footer.metadata.parquet_schema(), [0]),
            _ => ProjectionMask::roots(footer.metadata.parquet_schema(), roots.iter().copied()),
        };
        let (mut groups, mut first_row, mut skipped_groups) = (VecDeque::new(), 0, 0);
        for (index, (group, start)) in footer.row_groups().iter().zip(footer.row_group_starts()).enumerate() {
            let rows = first_row..first_row + group.num_rows() as u64;
            first_row = rows.end;
            if split.contains(&start) && !rows.is_empty() {
                match catch_panic(|| {
                    Ok(may_hold_wanted_rows(&footer, index, &selection, |column| root(&sources[column]).is_some()))
                })? {
                    true => groups.push_back((index, rows)),
                    false => skipped_groups += 1,
                }
            }
        }
        Ok(Self { file: file.clone(), footer, selection, mask, roots, sources, groups, open: None, skipped_groups })
    }

    /// The next batch that has rows, and the number of each within the file.
    pub fn next_batch(&mut self) -> Result<Option<(RecordBatch, Vec<u64>)>> {
        catch_panic(|| {
            while let Some((stored, first_row)) = self.decode()? {
                let batch = self.complete(&stored)?;
                let wanted = self.selection.wanted_rows(&batch)?;
                let numbers = match &wanted {
                    Some(wanted) => Vec::from_iter(wanted.values().set_indices().map(|row| first_row + row as u64)),
                    None => Vec::from_iter(first_row..first_row + batch.num_rows() as u64),
                };
                if !numbers.is_empty() {
                    let batch = batch.project(&self.selection.columns)?;
                    let filtered = wanted.map(|wanted| filter_record_batch(&batch, &wanted)).transpose()?;
                    return Ok(Some((filtered.unwrap_or(batch), numbers)));
                }
            }
            Ok(None)
        })
    }

    /// The next batch as it is stored, and the number of its first row.
    fn decode(&mut self) -> Result<Option<(RecordBatch, u64)>> {
        loop {
            if let Some((reader, rows)) = &mut self.open {
                match reader.next().transpose().map_err(corrupt)? {
                    Some(batch) if batch.num_rows() as u64 <= rows.end - rows.start => {
                        let first_row = rows.start;
                        rows.start += batch.num_rows() as u64;
                        return Ok(Some((batch, first_row)));
                    }
                    None if rows.is_empty() => self.open = None,
                    _ => return Err(corrupt("a row group has more or fewer rows than its footer says").into()),
                }
            }
            let Some((index, rows)) = self.groups.pop_front() else { return Ok(None) };
            self.open = Some((self.open_group(index, rows.end - rows.start)?, rows));
        }
    }

    fn open_group(&self, index: usize, rows: u64) -> Result<ParquetRecordBatchReader> {
        let all = self.footer.row_groups()[index].columns().iter().enumerate();
        let columns = Vec::from_iter(all.filter(|(leaf, _)| self.mask.leaf_included(*leaf)).map(|(_, column)| column));
        if columns.is_empty() {
            return Err(corrupt("it has rows but no columns").into());
        }
        let row_bytes = columns.iter().fold(1_u64, |sum, column| sum.saturating_add(decoded_row_bytes(column, rows)));
        let chunks = ColumnChunks::fetch(&self.file, &columns, self.footer.int96_unit)?;
        let fixed_bytes = fixed_row_bytes(self.selection.table.fields());
        let row_bytes = row_bytes.max(fixed_bytes).max(chunks.dictionary_row_bytes);
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(chunks, self.footer.metadata.clone())
            .with_row_groups(vec![index])
            .with_projection(self.mask.clone())
            .with_batch_size((BATCH_BYTES / row_bytes).clamp(1, MAX_BATCH_ROWS) as usize);
        Ok(builder.build().map_err(corrupt)?)
    }

    /// Gives a stored batch all of the table's columns, with the table's types.
    fn complete(&self, stored: &RecordBatch) -> Result<RecordBatch> {
        let (table, rows) = (&self.selection.table, stored.num_rows());
        let columns = table.fields().iter().zip(&self.sources).map(|(field, source)| {
            let column = match source {
                Source::Stored(root) => conform(stored.column(self.roots.partition_point(|it| it < root)), field),
                Source::Folder(text) => repeat(field, text, rows),
                Source::Absent => Ok(new_null_array(field.data_type(), rows)),
            };
            column.map_err(|error| error.within(field.name()))
        });
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(table.clone(), columns.collect::<Result<_, _>>()?, &options)?)
    }
}

/// An estimate, which allows for dictionaries and for nulls, which take memory but no space in the file.
fn decoded_row_bytes(column: &ColumnChunkMetaData, rows: u64) -> u64 {
    let stored = column.uncompressed_size().max(column.unencoded_byte_array_data_bytes().unwrap_or(0));
    let values_per_row = (column.num_values() as u64 / rows).max(1);
    (stored as u64 / rows).max(values_per_row.saturating_mul(column.column_descr().type_length().max(8) as u64))
}
