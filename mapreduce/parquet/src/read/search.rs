//! Unites the schemas of a job's Parquet files, and their `name=value` folders, into one table.
//!
//! The search lists and opens nothing itself. It asks only for the files that `--where` leaves.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef};
use chunkmill_task::error::{FormatError, OptionsError, Result};
use chunkmill_task::file::InputFile;
use chunkmill_task::formats::{ParquetTable, TableOptions};
use chunkmill_task::table::partitions;

use super::filter::Condition;
use super::footer::{FOLDER_TYPES, Footer};
use super::selection::{TableSelection, accepts_folder, folder_value, unknown_column};
use super::{geoparquet, schema_text};
use crate::values::{plain_type, repeat, unite_fields};

/// The caller passes each of [`next_files`](Self::next_files) to [`add`](Self::add) until there are none, and then
/// calls [`finish`](Self::finish).
pub struct TableSearch {
    options: TableOptions,
    conditions: Vec<Condition>,
    unread: Vec<String>,
    folder_columns: Vec<FolderColumn>,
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

/// The entry of a file's metadata that notes the types of the columns in its folders' names, which are only text.
pub fn folder_types(columns: &Schema) -> (String, String) {
    (FOLDER_TYPES.to_owned(), schema_text::encode(columns))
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
            folder_columns: FolderColumn::find_all(&paths),
            unread: paths,
            stored_names: Default::default(),
            united: None,
            bad_files_left: most_bad_files,
        })
    }

    /// The files whose schemas are needed next.
    pub fn next_files(&mut self) -> Vec<String> {
        let fields = Vec::from_iter(self.folder_columns.iter().map(|column| column.field(self.united.as_ref())));
        let predicates = Vec::from_iter(fields.iter().flat_map(|field| {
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
        let mut schema = match schema {
            Ok(FileSchema(schema)) => Arc::unwrap_or_clone(schema),
            Err(cause) => {
                let left = self.bad_files_left.checked_sub(1);
                self.bad_files_left = left.ok_or_else(|| FormatError(format!("{cause}; see --skip-bad-files")))?;
                return Ok(());
            }
        };
        self.folder_columns
            .retain(|column| !column.is_above_all_files() || schema.column_with_name(column.own.name()).is_none());
        let noted = schema.metadata.remove(FOLDER_TYPES).and_then(|text| schema_text::decode(text.as_bytes()));
        for field in noted.iter().flat_map(|noted| noted.fields()) {
            self.folder_columns.iter_mut().filter(|it| it.own.name() == field.name()).for_each(|it| it.note(field));
        }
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
        let geo = geoparquet::unite(united, &schema).map_err(|error| FormatError(format!("{error}; {remedy}")))?;
        united.metadata.retain(|key, value| schema.metadata.get(key) == Some(value));
        united.metadata.extend(geo.map(|geo| (geoparquet::KEY.to_owned(), geo)));
        Ok(())
    }

    /// `None` if no file could be read.
    pub fn finish(self) -> Result<Option<ParquetTable>, OptionsError> {
        let Some(united) = &self.united else { return Ok(None) };
        let in_folders = Vec::from_iter(self.folder_columns.iter().map(|column| column.field(Some(united))));
        let only_in_folders = in_folders.iter().filter(|field| !self.stored_names.1.contains(field.name()));
        if let Some(name) = self.missing_column() {
            return Err(unknown_column(name, self.stored_names.0.iter().chain(only_in_folders.map(Field::name))));
        }
        let stored =
            united.fields.iter().map(|own| in_folders.iter().find(|it| it.name() == own.name()).unwrap_or(own));
        let fields = stored.chain(only_in_folders.filter(|field| self.needs(field.name())));
        let mut table = Schema::new(Fields::from_iter(fields.cloned()));
        if self.options.columns.is_empty() {
            table.metadata = united.metadata.clone();
        } else if let Some(geo) = geoparquet::select(united, &self.options.columns) {
            table.metadata.insert(geoparquet::KEY.to_owned(), geo);
        }
        let arrow_schema = schema_text::encode(&table);
        TableSelection::new(table.into(), &self.options)?;
        let folder_columns = in_folders.iter().map(|it| it.name().clone()).filter(|name| self.needs(name)).collect();
        Ok(Some(ParquetTable { arrow_schema, folder_columns }))
    }

    fn named_columns(&self) -> impl Iterator<Item = &String> {
        self.options.columns.iter().chain(self.conditions.iter().map(|condition| &condition.column))
    }

    fn needs(&self, name: &str) -> bool {
        self.options.columns.is_empty() || self.named_columns().any(|named| named == name)
    }

    fn is_in_folders(&self, name: &str) -> bool {
        self.folder_columns.iter().any(|column| column.own.name() == name)
    }

    fn missing_column(&self) -> Option<&String> {
        let optional = if self.options.columns_are_optional { self.options.columns.len() } else { 0 };
        self.named_columns()
            .skip(optional)
            .find(|name| !self.stored_names.1.contains(*name) && !self.is_in_folders(name))
    }
}

/// The column that the folders of one name give.
struct FolderColumn {
    /// It holds integers if all values are written as such, and else strings.
    own: Field,
    values: BTreeSet<Option<String>>,
    covers_all_files: bool,
    /// The different types that the files' writers have noted for it.
    noted: Vec<Field>,
}

impl FolderColumn {
    fn find_all(paths: &[String]) -> Vec<Self> {
        let (all, mut seen) = (paths.iter().flat_map(|path| partitions::values_in(path)), HashSet::new());
        all.filter(|(name, _)| seen.insert(name.clone())).map(|(name, _)| Self::new(&name, paths)).collect()
    }

    fn new(name: &str, paths: &[String]) -> Self {
        let mut values = BTreeSet::from_iter(paths.iter().map(|path| folder_value(path, name)));
        let covers_all_files = !values.remove(&None);
        let values = BTreeSet::from_iter(values.into_iter().flatten());
        let is_integer = |text: &String| text.parse::<i64>().is_ok_and(|number| number.to_string() == *text);
        let data_type = if values.iter().flatten().all(is_integer) { DataType::Int64 } else { DataType::Utf8 };
        Self { own: Field::new(name, data_type, true), values, covers_all_files, noted: Vec::new() }
    }

    fn note(&mut self, field: &Field) {
        if self.noted.iter().all(|noted| noted.data_type() != field.data_type()) {
            self.noted.push(field.clone().with_nullable(true));
        }
    }

    /// Such a folder may just be where the table lies, so it must not replace values that the files hold.
    fn is_above_all_files(&self) -> bool {
        self.covers_all_files && self.values.len() == 1
    }

    /// If files have the column too, or agree on a note of it, it keeps that type, unless that cannot hold what the folders say.
    fn field(&self, files: Option<&Schema>) -> Field {
        let in_files = files.and_then(|files| files.field_with_name(self.own.name()).ok());
        let Some(stored) = in_files.or(self.noted.first().filter(|_| self.noted.len() == 1)) else {
            return self.own.clone();
        };
        // Only plain types are built from text.
        let field = (stored.clone().with_data_type(plain_type(stored.data_type())))
            .with_nullable(stored.is_nullable() || self.values.contains(&None));
        let fits = *field.data_type() != DataType::Binary
            && self.values.iter().flatten().all(|text| repeat(&field, text, 1).is_ok());
        if fits || (in_files.is_some() && !self.covers_all_files) { field } else { self.own.clone() }
    }
}
