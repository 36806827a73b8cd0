//! The table of formats: the name of each, and how to make its implementations.

use std::sync::Arc;

use super::csv::{CsvInput, CsvOutput};
use super::format::Format;
use super::input_format::InputFormat;
use super::jsonl::{JsonlInput, JsonlOutput};
use super::kv::{KvInput, KvOutput};
use super::options::InputOptions;
use super::output_format::OutputFormat;
use super::stream::{FileContent, StreamFormat, StreamInput};
use super::text::{TextInput, TextOutput};
use super::whole_file::WholeFileInput;
use crate::codec::Codec;
use crate::error::OptionsError;
use crate::table::Schema;

/// One row of [`FORMATS`].
pub struct FormatEntry {
    /// The variant that stands for the format.
    pub format: Format,
    /// What `--format` calls it.
    pub name: &'static str,
    input: fn(&InputSettings) -> Result<Arc<dyn InputFormat>, OptionsError>,
    /// Absent for a format of input only.
    output: Option<fn() -> Box<dyn OutputFormat>>,
}

/// Every format, in the order of the variants of [`Format`].
pub const FORMATS: &[FormatEntry] = &[
    FormatEntry {
        format: Format::Text,
        name: "text",
        input: |it| stream(TextInput::new(it.options), it),
        output: Some(|| Box::new(TextOutput)),
    },
    FormatEntry {
        format: Format::Kv,
        name: "kv",
        input: |it| stream(KvInput { as_text: it.choices.kv_as_text }, it),
        output: Some(|| Box::new(KvOutput)),
    },
    FormatEntry {
        format: Format::Csv,
        name: "csv",
        input: |it| Ok(Arc::new(CsvInput::new(it.options, it.choices.needs_csv_separator)?)),
        output: Some(|| Box::new(CsvOutput)),
    },
    FormatEntry {
        format: Format::Jsonl,
        name: "jsonl",
        input: |it| stream(JsonlInput::new(it.options), it),
        output: Some(|| Box::new(JsonlOutput)),
    },
    FormatEntry { format: Format::WholeFile, name: "whole-file", input: |it| stream(WholeFileInput, it), output: None },
    FormatEntry {
        format: Format::Parquet,
        name: "parquet",
        input: |it| Ok((it.choices.parquet.ok_or_else(ParquetSupport::missing)?.input)(it.choices)),
        // It is written only as a table, since it needs a schema.
        output: None,
    },
];

const _: () = {
    let mut index = 0;
    while index < FORMATS.len() {
        assert!(FORMATS[index].format as usize == index, "FORMATS must list the variants of Format in their order");
        index += 1;
    }
};

/// What a job's code has said about its input, beyond the options that a user could have given.
#[derive(Default)]
pub struct InputChoices {
    /// The job's own reader, which takes the place of any format.
    pub custom: Option<Arc<dyn StreamFormat>>,
    /// Whether the map gets the pairs of a kv file as lines of text.
    pub kv_as_text: bool,
    /// Whether the job cuts CSV rows into fields itself, so that a separator other than a comma must have been stated.
    pub needs_csv_separator: bool,
    /// Present if the program can read and write Parquet.
    pub parquet: Option<ParquetSupport>,
    /// Whether a record of a Parquet file is a batch of rows.
    pub parquet_as_batches: bool,
}

/// Makes Parquet's formats. They are in another crate, so that only the programs that want them build Arrow.
#[derive(Clone, Copy, Debug)]
pub struct ParquetSupport {
    /// Makes the reader.
    pub input: fn(&InputChoices) -> Arc<dyn InputFormat>,
    /// Makes the writer.
    pub output: NewTableFormat,
}

/// Takes the table's schema, the codec for its pages, and the task's memory in bytes.
type NewTableFormat = fn(&Schema, Option<Codec>, usize) -> Result<Box<dyn OutputFormat>, OptionsError>;

impl ParquetSupport {
    /// The error of a job that is asked for Parquet and lacks it.
    pub fn missing() -> OptionsError {
        let remedy = "add the crate chunkmill-parquet, and call setup.parquet() in Job::new";
        OptionsError(format!("this job is built without Parquet; {remedy}"))
    }
}

/// All that an input format is set up with.
struct InputSettings<'a> {
    options: &'a InputOptions,
    choices: &'a InputChoices,
}

fn stream(format: impl StreamFormat, settings: &InputSettings) -> Result<Arc<dyn InputFormat>, OptionsError> {
    if format.content() == FileContent::Binary && settings.options.encoding.is_some() {
        let name = FORMATS[settings.options.format() as usize].name;
        return Err(OptionsError(format!("{name} files are not text, so --encoding does not apply")));
    }
    Ok(Arc::new(StreamInput::new(Arc::new(format), settings.options)?))
}

/// Checks the options, and sets up the format that they choose.
pub(crate) fn input_format(
    options: &InputOptions,
    choices: &InputChoices,
) -> Result<Arc<dyn InputFormat>, OptionsError> {
    options.validate(choices.custom.is_some()).map_err(|message| OptionsError(message.into()))?;
    match &choices.custom {
        Some(custom) => Ok(Arc::new(StreamInput::new(custom.clone(), options)?)),
        None => (FORMATS[options.format() as usize].input)(&InputSettings { options, choices }),
    }
}

pub(crate) fn output_format(format: Format) -> Result<Box<dyn OutputFormat>, OptionsError> {
    let FormatEntry { name, output, .. } = &FORMATS[format as usize];
    output.map(|new| new()).ok_or_else(|| OptionsError(format!("{name} is a format of input only")))
}
