//! The options that say how a job's input is read. They are part of the task protocol.

use serde::{Deserialize, Serialize};

use super::format::Format;

/// How files become records.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputOptions {
    /// Absent means the job's own choice.
    pub format: Option<Format>,
    /// Ends a record, in place of LF, CRLF and CR.
    pub delimiter: Option<Vec<u8>>,
    /// A WHATWG label, such as `utf-16le` or `latin1`.
    pub encoding: Option<String>,
    pub lines_per_record: Option<u32>,
    pub lines_per_task: Option<u64>,
    /// The first row of each CSV file names the columns, and is no record.
    pub csv_header: bool,
    pub csv_separator: Option<u8>,
}

impl InputOptions {
    /// The chosen format, which is text by default.
    pub fn format(&self) -> Format {
        self.format.unwrap_or(Format::Text)
    }

    /// Refuses options that would have no effect, or no meaning together.
    pub(super) fn validate(&self, has_custom_reader: bool) -> Result<(), &'static str> {
        let format = self.format();
        let (delimited, grouped) = (self.delimiter.is_some(), self.lines_per_record.is_some());
        let refusals = [
            (
                has_custom_reader && (self.format.is_some() || delimited || grouped),
                "this job has a reader of its own, so it takes no format, delimiter or lines per record",
            ),
            (self.delimiter.as_ref().is_some_and(Vec::is_empty), "the delimiter is empty"),
            (delimited && !matches!(format, Format::Text | Format::Jsonl), "a delimiter needs --format text or jsonl"),
            (grouped && (delimited || format != Format::Text), "lines per record need --format text and no delimiter"),
            (
                self.lines_per_record == Some(0) || self.lines_per_task == Some(0),
                "a number of lines must be at least 1",
            ),
            (
                self.lines_per_task.is_some() && (self.encoding.is_some() || format == Format::WholeFile),
                "lines per task cannot be combined with --encoding or --format whole-file, whose files are never split",
            ),
            (
                format != Format::Csv && (self.csv_header || self.csv_separator.is_some()),
                "CSV options need --format csv",
            ),
            (
                matches!(self.csv_separator, Some(b'"' | b'\n' | b'\r')),
                "a quote or a line end cannot separate CSV fields",
            ),
            (
                format == Format::Parquet && (self.encoding.is_some() || self.lines_per_task.is_some()),
                "Parquet files are not text, so --encoding and --lines-per-task do not apply",
            ),
        ];
        refusals.into_iter().find(|(applies, _)| *applies).map_or(Ok(()), |(_, message)| Err(message))
    }
}

/// How CSV files are read, beyond what [`InputOptions`] says. A task asks for these, and gets them as
/// JSON, so they can grow.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CsvOptions {
    /// Exactly so many lines lie above the table in each file.
    pub skip_lines: Option<u32>,
    /// Within quotes, a backslash escapes a quote or a backslash.
    pub backslash: bool,
    /// Each file keeps its own columns.
    pub separate_tables: bool,
    /// The columns of all files, which the client finds as it submits the job.
    pub table: Option<CsvTable>,
}

impl CsvOptions {
    /// The defaults.
    pub const NONE: Self = Self { skip_lines: None, backslash: false, separate_tables: false, table: None };
}

/// The header that the rows of all files are aligned to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CsvTable {
    /// The file that it comes from, for messages.
    pub file: String,
    pub separator: u8,
    pub header: Vec<u8>,
}

/// How tables are read and written. A task asks for these as it does for [`CsvOptions`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableOptions {
    /// The columns of Parquet input to read. None means all.
    pub columns: Vec<String>,
    /// Whether `columns` may name some that the input lacks. The others then keep the input's order.
    pub columns_are_optional: bool,
    /// The texts of `--where`, which a row must all satisfy.
    pub filters: Vec<String>,
    /// The columns of all Parquet files, which the client finds as it submits the job.
    pub input: Option<ParquetTable>,
    /// Takes the place of the job's own choice.
    pub output_format: Option<Format>,
    /// The output's [`Schema`](crate::table::Schema), if the user gave one.
    pub schema: Option<String>,
    /// The schema that holds the rows of all tasks. The master sets it if they inferred different ones. It is empty
    /// if no task had a row, and then the first writes an empty part.
    pub inferred_schema: Option<String>,
}

impl TableOptions {
    /// The defaults.
    pub const NONE: Self = Self {
        columns: Vec::new(),
        columns_are_optional: false,
        filters: Vec::new(),
        input: None,
        output_format: None,
        schema: None,
        inferred_schema: None,
    };
}

/// The schema that the rows of all Parquet files are converted to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ParquetTable {
    /// The columns that the job needs, as Parquet files store an Arrow schema.
    pub arrow_schema: String,
    /// Those of them that `name=value` folders give.
    pub folder_columns: Vec<String>,
}
