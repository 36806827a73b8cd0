//! A program's intermediate files on its client: finds them, reads them back, and writes the first ones.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::Mutex;

use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};
use chunkmill_task::error::Result;
use chunkmill_task::formats::Frame;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::error::failed;
use crate::part_file::{self, Summary};
use crate::storage::Storage;
use crate::table::TextSchema;
use crate::table::builder::RowBuilder;
use crate::table::capsule::{ArrowStream, import_stream};
use crate::table::inference::Inferred;
use crate::table::rows::pack_rows;
use crate::task::position;
use crate::value::Value;
use crate::value::objects::{self, Purpose};

const FILES_AT_ONCE: usize = 8;
const READ_BYTES: u64 = 1 << 20;
const MAX_NEW_PART_BYTES: usize = 32 << 20;

/// The files of one dataset, in order.
#[pyclass(frozen, module = "chunkmill._native")]
pub struct Parts {
    storage: Storage,
    /// Each file's path, size and number of elements.
    #[pyo3(get)]
    files: Vec<(String, u64, u64)>,
    summary: Summary,
}

impl Parts {
    pub fn find(storage: &Storage, folders: &[String]) -> Result<Self> {
        let mut files = Vec::new();
        for folder in folders {
            let mut listed = storage.list(folder)?;
            listed.retain(|(path, _)| path.rsplit('/').next().is_some_and(|name| name.starts_with("part-")));
            listed.sort_unstable_by(|(a, _), (b, _)| (a.len(), a).cmp(&(b.len(), b)));
            files.append(&mut listed);
        }
        let summaries = in_parallel(&files, |(path, _)| Summary::read(&storage.open(path)?))?;
        let files = files.into_iter().zip(&summaries).map(|((path, size), summary)| (path, size, summary.count));
        Ok(Self { storage: storage.clone(), files: files.collect(), summary: Summary::of_all(&summaries) })
    }

    fn inferred(&self) -> Result<&Inferred> {
        Ok(self.summary.inferred.as_ref().ok_or("the rows have not been looked at")?)
    }

    fn arrow_schema(&self) -> Result<SchemaRef> {
        self.summary.schema.as_ref().map_or_else(|| Ok(self.inferred()?.schema()?.into()), |it| Ok(it.0.clone()))
    }

    fn reader(&self, owner: Py<PyAny>) -> PartReader {
        let unopened = self.files.iter().filter(|(_, _, count)| *count > 0).map(|(path, ..)| path.clone()).collect();
        PartReader { storage: self.storage.clone(), unopened, open: None, bytes: Vec::new(), _owner: owner }
    }
}

#[pymethods]
impl Parts {
    /// The schema that the rows had before they were written, if they had one.
    #[getter]
    fn known_schema(&self) -> Option<String> {
        self.summary.schema.clone().map(String::from)
    }

    /// The columns that the rows are known to have without a look at them.
    #[getter]
    fn known_columns(&self) -> Vec<String> {
        self.summary.names.clone()
    }

    /// Whether `schema` and `column_names` can be asked for.
    #[getter]
    fn has_columns(&self) -> bool {
        self.summary.schema.is_some() || self.summary.inferred.is_some()
    }

    /// The schema that holds every row exactly. `None` if there are no columns.
    fn schema(&self) -> PyResult<Option<String>> {
        let schema = self.arrow_schema().map_err(failed)?;
        Ok((!schema.fields().is_empty()).then(|| TextSchema(schema).into()))
    }

    fn column_names(&self) -> PyResult<Vec<String>> {
        match &self.summary.schema {
            Some(schema) => Ok(schema.0.fields().iter().map(|field| field.name().clone()).collect()),
            None => self.inferred().and_then(Inferred::column_names).map_err(failed),
        }
    }

    /// `owner` keeps the files from being removed.
    fn read(&self, owner: Py<PyAny>) -> ElementReader {
        ElementReader(Mutex::new(self.reader(owner)))
    }

    fn read_arrow(&self, owner: Py<PyAny>) -> PyResult<ArrowStream> {
        let (mut rows, mut reader) = (RowBuilder::new(&*self.arrow_schema().map_err(failed)?), self.reader(owner));
        let schema = rows.schema.clone();
        let mut next = move || -> Result<Option<RecordBatch>> {
            let has_rows = reader.next_block(|packed| match Value::of(packed) {
                row if !row.has_pickles() => rows.push(row),
                _ => rows.push(Value::of(&Python::attach(|py| objects::without_pickles(py, packed, Purpose::Table))?)),
            })?;
            has_rows.then(|| rows.finish()).transpose()
        };
        let batches = std::iter::from_fn(move || next().map_err(ArrowError::ExternalError).transpose());
        Ok(ArrowStream::new(RecordBatchIterator::new(batches, schema)))
    }
}

fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    std::thread::scope(|scope| {
        let shares = items.chunks(items.len().div_ceil(FILES_AT_ONCE).max(1));
        let threads = Vec::from_iter(shares.map(|share| scope.spawn(|| share.iter().map(&work).collect::<Vec<_>>())));
        threads.into_iter().flat_map(|thread| thread.join().expect("reading a file does not panic")).collect()
    })
}

struct PartReader {
    storage: Storage,
    unopened: VecDeque<String>,
    open: Option<Box<dyn Read + Send>>,
    /// What has been read of the open file and not taken.
    bytes: Vec<u8>,
    _owner: Py<PyAny>,
}

impl PartReader {
    /// Hands about a mebibyte of packed elements to `take`. Returns false if there are no more.
    fn next_block(&mut self, mut take: impl FnMut(&[u8]) -> Result) -> Result<bool> {
        self.storage.check_process()?;
        let mut has_elements = false;
        while !has_elements {
            let Some(file) = &mut self.open else {
                let Some(path) = self.unopened.pop_front() else { return Ok(false) };
                self.open = Some(self.storage.open(&path).map(|file| file.stream(0..file.size()))?);
                continue;
            };
            match (file.take(READ_BYTES).read_to_end(&mut self.bytes)?, self.bytes.len()) {
                (0, 0) => self.open = None,
                (0, _) => return Err("an intermediate file is cut short".into()),
                _ => {}
            }
            let mut rest = &self.bytes[..];
            while let frame @ (Frame::Skip(length) | Frame::Record { length, .. }) = &part_file::next_frame(rest) {
                if let Frame::Record { body, .. } = frame {
                    take(part_file::element_in(&rest[body.clone()])?.1)?;
                    has_elements = true;
                }
                rest = &rest[*length..];
            }
            self.bytes.drain(..self.bytes.len() - rest.len());
        }
        Ok(true)
    }
}

/// An iterator of lists of elements.
#[pyclass(frozen, module = "chunkmill._native")]
pub struct ElementReader(Mutex<PartReader>);

#[pymethods]
impl ElementReader {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyList>>> {
        let mut block = Vec::new();
        let copy = |packed: &[u8]| {
            block.extend_from_slice(packed);
            Ok(())
        };
        if !py.detach(|| self.0.lock().expect("not poisoned").next_block(copy)).map_err(failed)? {
            return Ok(None);
        }
        let elements = crate::value::Items(&block).map(|value| objects::unpack(py, value));
        PyList::new(py, elements.collect::<PyResult<Vec<_>>>()?).map(Some)
    }
}

/// Elements that a program has given, packed at that moment.
#[pyclass(frozen, module = "chunkmill._native")]
pub struct NewParts {
    elements: Vec<Vec<u8>>,
    schema: Option<SchemaRef>,
    /// How many files they are to fill, unless they are too large for that.
    files: Option<usize>,
}

#[pymethods]
impl NewParts {
    #[staticmethod]
    fn of_items(items: &Bound<PyAny>, files: Option<usize>) -> PyResult<Self> {
        let pack = |item: PyResult<Bound<PyAny>>| {
            let mut packed = Vec::new();
            objects::pack(&item?, Purpose::Exact, &mut packed).map(|()| packed)
        };
        Ok(Self { elements: items.try_iter()?.map(pack).collect::<PyResult<_>>()?, schema: None, files })
    }

    #[staticmethod]
    fn of_arrow(py: Python, table: &Bound<PyAny>, files: Option<usize>) -> PyResult<Self> {
        let batches = import_stream(table)?;
        let schema = Some(batches.schema());
        let pack = |mut all: Vec<_>, batch: Result<RecordBatch, ArrowError>| -> Result<_> {
            all.append(&mut pack_rows(&batch?)?);
            Ok(all)
        };
        Ok(Self {
            elements: py.detach(|| batches.into_iter().try_fold(Vec::new(), pack)).map_err(failed)?,
            schema,
            files,
        })
    }

    /// Calls `visit` with each packed element that may hold a pickle.
    fn visit_pickles(&self, visit: &Bound<PyAny>) -> PyResult<()> {
        let start_of_pickle = memchr::memmem::Finder::new(b"\x80\x05");
        let mut pickles = self.elements.iter().filter(|packed| start_of_pickle.find(packed).is_some());
        pickles.try_for_each(|packed| visit.call1((&packed[..],)).map(drop))
    }

    fn __len__(&self) -> usize {
        self.elements.len()
    }
}

pub fn write(storage: &Storage, folder: &str, NewParts { elements, schema, files }: &NewParts) -> Result {
    let (count, bytes) = (elements.len(), elements.iter().map(Vec::len).sum::<usize>());
    let wanted = files.unwrap_or((count.isqrt() / 16).clamp(8, 64)).max(bytes.div_ceil(MAX_NEW_PART_BYTES));
    let files = wanted.min(count).max(1);
    let write_one = |&number: &usize| {
        let (range, mut out) = (number * count / files..(number + 1) * count / files, Vec::new());
        let summary =
            Summary { count: range.len() as u64, schema: schema.clone().map(TextSchema), ..Summary::default() };
        part_file::write_start(&mut out);
        range
            .into_iter()
            .try_for_each(|it| part_file::write_element(position::child(0, it as u64), &elements[it], &mut out))?;
        part_file::write_end(&summary, &mut out)?;
        storage.write(&format!("{folder}/part-{number:05}"), &out)
    };
    in_parallel(&Vec::from_iter(0..files), write_one).map(drop)
}

/// A schema as a stage names it, from the text of `--schema` or from anything that has `__arrow_c_schema__`.
#[pyfunction]
pub fn encode_schema(schema: &Bound<PyAny>) -> PyResult<String> {
    let schema = match schema.extract::<&str>() {
        Ok(text) => Schema::new(chunkmill_parquet::internal::arrow_fields(&text.parse().map_err(failed)?)),
        Err(_) => crate::table::capsule::import_schema(schema)?,
    };
    Ok(TextSchema(schema.into()).into())
}

/// A schema of which only the names count. `None` if there are none.
#[pyfunction]
pub fn encode_names(names: Vec<String>) -> Option<String> {
    let fields = Vec::from_iter(names.into_iter().map(|name| Field::new(name, DataType::Utf8, true)));
    (!fields.is_empty()).then(|| TextSchema(Schema::new(fields).into()).into())
}

/// The name and the type of each column, given what the step `infer_from_text` gave in each task.
#[pyfunction]
pub fn types_of_text(inferences: Vec<String>) -> PyResult<Vec<(String, String)>> {
    let (mut all, mut columns) = (chunkmill_task::table::InferredType::default(), 0);
    for inferred in inferences {
        all.unite(&serde_json::from_str(&inferred).map_err(failed)?, &mut columns).map_err(failed)?;
    }
    Ok(all.schema().map_err(failed)?.0.into_iter().map(|(name, column_type)| (name, column_type.to_string())).collect())
}
