//! Unites the schemas of a job's Parquet files, and their `name=value` folders, into one table.
//!
//! The search lists and opens nothing itself. It asks only for the files that `--where` leaves.

use std::collections::HashSet;

use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use chunkmill_task::error::{FormatError, OptionsError, Result};
use chunkmill_task::file::InputFile;
use chunkmill_task::formats::{ParquetTable, TableOptions};
use chunkmill_task::table::partitions;

use super::filter::Condition;
use super::footer::Footer;
use super::schema_text;
use super::selection::{TableSelection, accepts_folder, unknown_column};
use crate::values::{plain_type, unite_fields};

/// The caller passes each of [`next_files`](Self::next_files) to [`add`](Self::add) until there are none, and then
/// calls [`finish`](Self::finish).
pub struct TableSearch {
    options: TableOptions,
    conditions: Vec<Condition>,
    unread: Vec<String>,
    /// What the folders give, whether or not files have columns of the same names.
    folder_fields: Vec<Field>,
    /// The names of all columns in the files so far, in order and as a set.
    stored_names: (Vec<String>, HashSet<String>),
    /// The needed columns of the files so far.
    united: Option<Schema>,
    bad_files_left: u64,
}

/// The columns of one file, for a [`TableSearch`].
pub struct FileSchema(SchemaRef);

impl FileSchema {
    /// Reads the file's footer.
    pub fn read(file: &InputFile) -> Result<Self> {
        Ok(Self(Footer::read(file)?.schema))
    }
}

impl TableSearch {
    /// The job skips up to `most_bad_files` files that cannot be read, and so does the search.
    pub fn new(options: &TableOptions, paths: Vec<String>, most_bad_files: u64) -> Result<Self, OptionsError> {
        let mut seen = HashSet::new();
        if let Some(name) = options.columns.iter().find(|name| !seen.insert(*name)) {
            return Err(OptionsError(format!("--columns names {name:?} twice")));
        }
        Ok(Self {
            options: options.clone(),
            conditions: Condition::parse_all(&options.filters)?,
            folder_fields: folder_fields(&paths),
            unread: paths,
            stored_names: Default::default(),
            united: None,
            bad_files_left: most_bad_files,
        })
    }

    /// The files whose schemas are needed next.
    pub fn next_files(&mut self) -> Vec<String> {
        let by_folder = self.folder_fields.iter().filter(|field| !self.stored_names.1.contains(field.name()));
        let predicates = Vec::from_iter(by_folder.flat_map(|field| {
            let conditions = self.conditions.iter().filter(|condition| condition.column == *field.name());
            conditions.filter_map(move |condition| Some((condition.bind(field).ok()?, field)))
        }));
        let is_wanted = |path: &mut String| predicates.iter().all(|(it, field)| accepts_folder(it, field, path));
        let wanted = Vec::from_iter(self.unread.extract_if(.., is_wanted));
        // Files that are ruled out are still needed if nothing else says what the columns are.
        match () {
            () if !wanted.is_empty() => wanted,
            () if self.united.is_none() => self.unread.drain(..self.unread.len().min(1)).collect(),
            () if self.missing_column().is_some() => std::mem::take(&mut self.unread),
            () => Vec::new(),
        }
    }

    /// Takes a file's schema into the table. The error does not repeat the file's path.
    pub fn add(&mut self, schema: Result<FileSchema>) -> Result<(), FormatError> {
        let FileSchema(schema) = match schema {
            Ok(schema) => schema,
            Err(cause) => {
                let left = self.bad_files_left.checked_sub(1);
                self.bad_files_left = left.ok_or_else(|| FormatError(format!("{cause}; see --skip-bad-files")))?;
                return Ok(());
            }
        };
        let (ordered, known) = &mut self.stored_names;
        for field in schema.fields() {
            if !known.contains(field.name()) && known.insert(field.name().clone()) {
                ordered.push(field.name().clone());
            }
        }
        let fields = Fields::from_iter(schema.fields().iter().filter(|field| self.needs(field.name())).cloned());
        let Some(united) = &mut self.united else {
            self.united = Some(Schema::new(fields).with_metadata(schema.metadata.clone()));
            return Ok(());
        };
        let remedy = "convert the files apart, or leave the column out with --columns";
        united.fields =
            unite_fields(&united.fields, &fields).map_err(|error| FormatError(format!("{error}; {remedy}")))?;
        united.metadata.retain(|key, value| schema.metadata.get(key) == Some(value));
        Ok(())
    }

    /// `None` if no file could be read.
    pub fn finish(self) -> Result<Option<ParquetTable>, OptionsError> {
        let Some(united) = &self.united else { return Ok(None) };
        let is_stored = |field: &&Field| self.stored_names.1.contains(field.name());
        let only_in_folders = Vec::from_iter(self.folder_fields.iter().filter(|field| !is_stored(field)));
        if let Some(name) = self.missing_column() {
            return Err(unknown_column(
                name,
                self.stored_names.0.iter().chain(only_in_folders.iter().map(|it| it.name())),
            ));
        }
        let in_folders = Vec::from_iter(only_in_folders.into_iter().filter(|field| self.needs(field.name())));
        // A file that lacks such a column takes its value from a folder, and only plain types are built from text.
        let stored = united.fields.iter().map(|field| match self.is_in_folders(field.name()) {
            true if !matches!(field.data_type(), DataType::FixedSizeBinary(_)) => {
                Field::clone(field).with_data_type(plain_type(field.data_type())).into()
            }
            _ => field.clone(),
        });
        let mut table =
            Schema::new(Fields::from_iter(stored.chain(in_folders.iter().map(|it| FieldRef::new((*it).clone())))));
        if self.options.columns.is_empty() {
            table.metadata = united.metadata.clone();
        }
        let arrow_schema = schema_text::encode(&table);
        TableSelection::new(table.into(), &self.options)?;
        Ok(Some(ParquetTable { arrow_schema, folder_columns: in_folders.iter().map(|it| it.name().clone()).collect() }))
    }

    fn named_columns(&self) -> impl Iterator<Item = &String> {
        self.options.columns.iter().chain(self.conditions.iter().map(|condition| &condition.column))
    }

    fn needs(&self, name: &str) -> bool {
        self.options.columns.is_empty() || self.named_columns().any(|named| named == name)
    }

    fn is_in_folders(&self, name: &str) -> bool {
        self.folder_fields.iter().any(|field| field.name() == name)
    }

    fn missing_column(&self) -> Option<&String> {
        self.named_columns().find(|name| !self.stored_names.1.contains(*name) && !self.is_in_folders(name))
    }
}

/// A column for each name of a folder. It holds integers if all its values are written as such, and else strings.
fn folder_fields(paths: &[String]) -> Vec<Field> {
    let mut fields = Vec::<Field>::new();
    for (name, value) in paths.iter().flat_map(|path| partitions::values_in(path)) {
        let position = fields.iter().position(|field| *field.name() == name).unwrap_or_else(|| {
            fields.push(Field::new(name, DataType::Int64, true));
            fields.len() - 1
        });
        if value.is_some_and(|text| !text.parse::<i64>().is_ok_and(|number| number.to_string() == text)) {
            fields[position].set_data_type(DataType::Utf8);
        }
    }
    fields
}
