//! Makes elements of a map's input.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use chunkmill_parquet::internal::decoded_batch;
use chunkmill_task::error::Result;
use chunkmill_task::file::InputFile;
use chunkmill_task::input::MapInput;
use chunkmill_task::protocol::{Fault, Phase};
use chunkmill_task::raw;
use chunkmill_task::table::json::{for_each_column, text_of};
use chunkmill_task::table::{ColumnError, abridged};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};

use super::context::{Context, Function, raised};
use super::element::Element;
use super::flow::{Batch, Flow};
use super::lent::Lent;
use super::position;
use super::records::{Records, read_block};
use crate::part_file::{self, Contents};
use crate::stage::{CsvType, FileFormat, Folder, Source};
use crate::table::check_distinct;
use crate::table::rows::pack_rows;
use crate::value::objects::{self, Purpose};
use crate::value::{Container, Value, json};

/// Where in the source's folders the element that was given last comes from.
#[derive(Clone, Copy, Default)]
pub(super) struct Origin {
    pub folder: usize,
    /// Its index in the dataset, if the folder gives the files' starts and they are read whole.
    pub index: u64,
}

pub(super) struct OpenSource {
    pub flow: Flow,
    pub origin: Arc<Mutex<Origin>>,
}

/// `by_row` says that a record of a Parquet file is a row, and not a batch.
pub(super) fn open(
    py: Python,
    context: &Arc<Context>,
    source: &'static Source,
    input: Lent<MapInput>,
    by_row: bool,
) -> Result<OpenSource> {
    let origin = Arc::<Mutex<Origin>>::default();
    let flow = match source {
        Source::Parts { folders, in_batches: true, .. } => part_batches(context, input, folders, origin.clone()),
        Source::Parts { folders, is_union, .. } => parts(context, input, (folders, *is_union), origin.clone()),
        Source::Files { format, roots } => match format {
            FileFormat::Text { with_path } => text(context, input, roots, *with_path),
            FileFormat::Jsonl => decoding(context, Records::as_stored(context, input), roots, parse_json),
            FileFormat::Csv { types } => csv(py, context, input, roots, types)?,
            FileFormat::Parquet if by_row => parquet_rows(context, input, roots),
            FileFormat::Parquet => parquet_batches(context, input, roots),
            FileFormat::WholeFiles => whole_files(context, input, roots),
        },
    };
    Ok(OpenSource { flow, origin })
}

/// Goes by the path below the folder that the user named, so that moving the input changes no sample.
fn file_position(roots: &[String], path: &str) -> u64 {
    let below = (0..).zip(roots).filter_map(|(index, root)| Some((index, path.strip_prefix(root.as_str())?)));
    let (index, name) = below.min_by_key(|(_, name)| name.len()).unwrap_or((0, path));
    position::child(position::of_bytes(name.as_bytes()), index)
}

/// `decode` gets each record and its file's path.
fn decoding(
    context: &Arc<Context>,
    mut records: Records,
    roots: &'static [String],
    mut decode: impl FnMut(Python, &[u8], &str) -> Result<Element> + Send + 'static,
) -> Flow {
    let (context, mut file, mut path) = (context.clone(), 0, String::new());
    Flow::of_elements(move |py| {
        let Some(record) = records.next()? else { return Ok(None) };
        if let Some(new_path) = record.new_path {
            (file, path) = (file_position(roots, new_path), new_path.to_owned());
        }
        context.set_position(position::child(file, record.offset));
        decode(py, record.bytes, &path).map(Some)
    })
}

fn text(context: &Arc<Context>, input: Lent<MapInput>, roots: &'static [String], with_path: bool) -> Flow {
    decoding(context, Records::as_stored(context, input), roots, move |py, line, path| {
        let not_utf8 = |error: PyErr| format!("a line is not UTF-8 ({}); give encoding=", error.value(py));
        let line = PyString::from_bytes(py, line).map_err(not_utf8)?;
        Ok(if with_path { (path, line).into_pyobject(py)?.into_any() } else { line.into_any() }.into())
    })
}

fn parse_json(py: Python, line: &[u8], _path: &str) -> Result<Element> {
    if let Some(packed) = json::parse(line) {
        return Ok(Element::Packed(packed));
    }
    let not_utf8 = |cause| format!("a line is not UTF-8 ({cause}); give encoding=");
    let line = PyString::new(py, str::from_utf8(line).map_err(not_utf8)?);
    Ok(py.import("json")?.call_method1("loads", (&line,)).map_err(|error| raised(error, &line))?.into())
}

fn csv(
    py: Python,
    context: &Arc<Context>,
    input: Lent<MapInput>,
    roots: &'static [String],
    types: &'static BTreeMap<String, CsvType>,
) -> Result<Flow> {
    let mut parsers = BTreeMap::new();
    for (name, column_type) in types {
        if let CsvType::Function(index) = column_type {
            parsers.insert(name.as_str(), Function::load(py, *index)?);
        }
    }
    let columns = raw::csv_columns(&context.task)?.unwrap_or_default();
    check_distinct(columns.iter().map(String::as_str)).map_err(|error| Fault::Usage(error.to_string()))?;
    if let Some(name) = types.keys().find(|name| !columns.is_empty() && !columns.contains(name)) {
        return Err(Fault::Usage(format!("types= names {name:?}, but the rows have no column {name:?}")).into());
    }
    let records = Records::new(context, input, raw::write_record_as_row);
    Ok(decoding(context, records, roots, move |py, row, _| {
        let (mut packed, mut fields, mut failure) = (Vec::with_capacity(row.len()), 0, None);
        let dict = Container::dict(&mut packed);
        let walked = for_each_column(row, |name, field| {
            Value::Str(name.as_bytes()).pack(&mut packed);
            let (text, column_type) = (text_of(field)?.unwrap_or_default(), types.get(name));
            fields += 1;
            pack_field(py, &text, column_type, parsers.get(name), &mut packed).map_err(|error| {
                failure = error;
                ColumnError::new(format!("holds {:?}, which is not of the type that types= gives", abridged(&text)))
            })
        });
        walked.map_err(|error| failure.unwrap_or(error))?;
        for name in columns.iter().skip(fields) {
            [Value::Str(name.as_bytes()), Value::None].into_iter().for_each(|value| value.pack(&mut packed));
        }
        dict.close(&mut packed);
        Ok(Element::Packed(packed))
    }))
}

/// An empty field is the empty string, or null if the column has a type. The error is that of a function, if one failed.
fn pack_field(
    py: Python,
    text: &str,
    column_type: Option<&CsvType>,
    parser: Option<&Function>,
    out: &mut Vec<u8>,
) -> Result<(), Option<chunkmill_task::error::Error>> {
    let word = text.trim();
    let value = match (column_type, parser) {
        (None, _) => Value::Str(text.as_bytes()),
        _ if word.is_empty() => Value::None,
        (_, Some(parser)) => {
            let parsed = parser.call(&PyString::new(py, text))?;
            return objects::pack(&parsed, Purpose::Exact, out).map_err(|error| Some(error.into()));
        }
        (Some(CsvType::Int), _) if let Ok(number) = word.parse() => Value::Int(number),
        (Some(CsvType::Int), _) => {
            let number = py.get_type::<pyo3::types::PyInt>().call1((word,)).map_err(|_| None)?;
            return objects::pack(&number, Purpose::Exact, out).map_err(|error| Some(error.into()));
        }
        (Some(CsvType::Float), _) => Value::Float(word.parse().map_err(|_| None)?),
        _ => match word.to_ascii_lowercase().as_str() {
            "true" | "1" => Value::Bool(true),
            "false" | "0" => Value::Bool(false),
            _ => return Err(None),
        },
    };
    value.pack(out);
    Ok(())
}

fn parquet_batches(context: &Arc<Context>, input: Lent<MapInput>, roots: &'static [String]) -> Flow {
    let context = context.clone();
    Flow::of_batches(move |_| {
        read_block(&context, &input, Phase::Block, |block| {
            let decoded = decoded_batch(&block.records().next().ok_or("a block has no record")?)?;
            let (rows, row_numbers) = (decoded.batch.clone(), decoded.row_numbers.clone());
            Ok(Batch { rows, parent: Some(file_position(roots, block.path())), row_numbers })
        })
    })
}

fn parquet_rows(context: &Arc<Context>, input: Lent<MapInput>, roots: &'static [String]) -> Flow {
    let (mut rows, mut packed_batch) = (Vec::new(), (String::new(), None));
    let records = Records::new(context, input, move |record, out| {
        let decoded = decoded_batch(record)?;
        let first = decoded.row_numbers.first().copied();
        if packed_batch.0 != record.path() || packed_batch.1 != first {
            (rows, packed_batch) = (pack_rows(&decoded.batch)?, (record.path().to_owned(), first));
        }
        out.extend_from_slice(&rows[decoded.row_numbers.partition_point(|&number| number < record.offset())]);
        Ok(())
    });
    decoding(context, records, roots, |_, row, _| Ok(Element::Packed(row.to_vec())))
}

fn whole_files(context: &Arc<Context>, input: Lent<MapInput>, roots: &'static [String]) -> Flow {
    let context = context.clone();
    Flow::of_elements(move |py| {
        let progress = raw::shared_progress(&context.task);
        progress.set_phase(if context.reads_ahead { Phase::Script } else { Phase::Engine });
        let Some(file) = input.with(raw::open_next_file)? else { return Ok(None) };
        if !context.reads_ahead {
            let reached = progress.position();
            progress.set_record(reached.record - 1, reached.file_split, 0);
            progress.set_phase(Phase::Record);
        }
        context.set_position(file_position(roots, file.path()));
        let arguments = (file.path().to_owned(), file.size(), FileContents(file));
        Ok(Some(py.import("chunkmill._file")?.call_method1("File", arguments)?.into()))
    })
}

/// The bytes of an input file, which are fetched as they are asked for.
#[pyclass(frozen, module = "chunkmill._native")]
pub struct FileContents(InputFile);

#[pymethods]
impl FileContents {
    fn read<'py>(&self, py: Python<'py>, offset: u64, length: u64) -> PyResult<Bound<'py, PyBytes>> {
        let file = &self.0;
        let length = length.min(file.size().saturating_sub(offset)) as usize;
        PyBytes::new_with(py, length, |buffer| Ok(py.detach(|| file.read_exact_at(offset, buffer))?))
    }
}

fn parts(
    context: &Arc<Context>,
    input: Lent<MapInput>,
    (folders, is_union): (&'static [Folder], bool),
    origin: Arc<Mutex<Origin>>,
) -> Flow {
    let (context, mut records, mut next) = (context.clone(), Records::as_stored(context, input), Origin::default());
    Flow::of_elements(move |_| {
        let Some(record) = records.next()? else { return Ok(None) };
        if let Some(path) = record.new_path {
            next = start_of(folders, path)?;
        }
        *origin.lock().expect("not poisoned") = next;
        next.index += 1;
        let (position, packed) = part_file::element_in(record.bytes)?;
        // Two sides of a union may come from the same records.
        context.set_position(if is_union { position::child(position, next.folder as u64) } else { position });
        Ok(Some(Element::Packed(packed.to_vec())))
    })
}

fn part_batches(
    context: &Arc<Context>,
    input: Lent<MapInput>,
    folders: &'static [Folder],
    origin: Arc<Mutex<Origin>>,
) -> Flow {
    let (context, mut records) = (context.clone(), Records::as_stored(context, input));
    Flow::of_batches(move |_| {
        let Some(record) = records.next()? else { return Ok(None) };
        context.forbid_skipping();
        if let Some(path) = record.new_path {
            *origin.lock().expect("not poisoned") = start_of(folders, path)?;
        }
        match part_file::contents(record.bytes)? {
            Contents::Batch(rows) => Ok(Some(rows.into())),
            Contents::Element { .. } => Err("an intermediate file holds no batches".into()),
        }
    })
}

fn start_of(folders: &[Folder], path: &str) -> Result<Origin> {
    let mut names = path.rsplit('/');
    let (file, parent) = (names.next().unwrap_or_default(), names.next().unwrap_or_default());
    let folder = folders.iter().position(|it| it.name == parent).ok_or("an input is in no known folder")?;
    Ok(Origin { folder, index: folders[folder].starts.get(file).copied().unwrap_or(0) })
}
