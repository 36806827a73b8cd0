//! The columns and the rows that a job has asked for, of the table that all its files form.

use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{Field, Schema, SchemaRef};
use chunkmill_task::error::{OptionsError, Result};
use chunkmill_task::formats::TableOptions;
use chunkmill_task::table::{abridged, partitions};

use super::filter::{Condition, Predicate};
use super::schema_text;
use crate::values::{Column, Scalar, plain_type};

pub struct TableSelection {
    /// The columns that are read: those that the job gets, and those that are only compared.
    pub(super) table: SchemaRef,
    /// The positions in `table` of the columns that the job gets.
    pub(super) columns: Vec<usize>,
    /// Each with its column's position in `table`.
    pub(super) predicates: Vec<(usize, Predicate)>,
    /// Whether the job has asked for every column.
    pub(super) has_all_columns: bool,
    folder_columns: Vec<String>,
}

impl TableSelection {
    /// `None` if the client found no file to take the columns from.
    pub fn of_job(options: &TableOptions) -> Result<Option<Self>, OptionsError> {
        let Some(input) = &options.input else { return Ok(None) };
        let table = schema_text::decode(input.arrow_schema.as_bytes());
        let table = table.ok_or_else(|| OptionsError("the input's schema cannot be decoded".into()))?;
        Ok(Some(Self { folder_columns: input.folder_columns.clone(), ..Self::new(table.into(), options)? }))
    }

    pub fn new(table: SchemaRef, options: &TableOptions) -> Result<Self, OptionsError> {
        let position = |name: &String| {
            table.index_of(name).map_err(|_| unknown_column(name, table.fields().iter().map(|it| it.name())))
        };
        let columns = match &options.columns[..] {
            [] => (0..table.fields().len()).collect(),
            names if options.columns_are_optional => {
                (0..table.fields().len()).filter(|index| names.contains(table.field(*index).name())).collect()
            }
            names => names.iter().map(position).collect::<Result<_, _>>()?,
        };
        let mut predicates = Vec::new();
        for condition in Condition::parse_all(&options.filters)? {
            let index = position(&condition.column)?;
            predicates.push((index, condition.bind(table.field(index))?));
        }
        Ok(Self { table, columns, predicates, has_all_columns: options.columns.is_empty(), folder_columns: Vec::new() })
    }

    /// The schema of the batches that the job gets.
    pub fn schema(&self) -> Result<SchemaRef> {
        Ok(Arc::new(Schema::project(&self.table, &self.columns)?))
    }

    /// What a file's folders give for a column. It takes the place of any values that the file has.
    pub(super) fn folder_value(&self, path: &str, column: &String) -> Option<Option<String>> {
        self.folder_columns.contains(column).then(|| folder_value(path, column)).flatten()
    }

    /// False if a file's folders show that it has no wanted row.
    pub(super) fn may_want(&self, path: &str) -> bool {
        self.predicates.iter().all(|(index, predicate)| {
            let field = self.table.field(*index);
            !self.folder_columns.contains(field.name()) || accepts_folder(predicate, field, path)
        })
    }

    /// Which rows of a batch of `table` are wanted. `None` means all.
    pub(super) fn wanted_rows(&self, batch: &RecordBatch) -> Result<Option<BooleanArray>> {
        let mut wanted: Option<BooleanBuffer> = None;
        for (index, predicate) in &self.predicates {
            let field = self.table.field(*index);
            let column = Column::new(field, batch.column(*index)).map_err(|error| error.within(field.name()))?;
            let accepted = predicate.accepted_rows(&column, batch.num_rows());
            wanted = Some(wanted.iter().fold(accepted, |accepted, wanted| &accepted & wanted));
        }
        Ok(wanted.map(BooleanArray::from))
    }
}

/// The value that the innermost folder of this name gives, if there is such a folder. The inner `None` is null.
pub fn folder_value(path: &str, column: &str) -> Option<Option<String>> {
    Some(partitions::values_in(path).filter(|(name, _)| name == column).last()?.1.map(String::from))
}

/// A file in no such folder is accepted, since it may have the column itself. So is a value that is not of the field's
/// type, so that reading the file reports it.
pub fn accepts_folder(predicate: &Predicate, field: &Field, path: &str) -> bool {
    let Some(text) = folder_value(path, field.name()) else { return true };
    let value = text.as_deref().map_or(Some(Scalar::Null), |text| Scalar::parse(text, &plain_type(field.data_type())));
    value.is_none_or(|value| predicate.accepts(Some(&value)))
}

pub fn unknown_column<'a>(name: &str, known: impl Iterator<Item = &'a String>) -> OptionsError {
    let mut known = Vec::from_iter(known.take(41).map(|name| abridged(name)));
    known.iter_mut().skip(40).for_each(|last| *last = "...".into());
    OptionsError(format!("the input has no column {name:?}; its columns are {}", known.join(", ")))
}
