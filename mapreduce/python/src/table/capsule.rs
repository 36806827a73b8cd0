//! Hands Arrow's batches to Python's libraries and takes theirs, by the Arrow PyCapsule interface.

use std::ffi::CStr;
use std::sync::Mutex;

use arrow_array::RecordBatchReader;
use arrow_array::ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader};
use arrow_schema::Schema;
use arrow_schema::ffi::FFI_ArrowSchema;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

const STREAM: &CStr = c"arrow_array_stream";
const SCHEMA: &CStr = c"arrow_schema";

/// Batches that can be taken once.
#[pyclass(frozen, module = "chunkmill._native")]
pub struct ArrowStream(Mutex<Option<Box<dyn RecordBatchReader + Send>>>);

impl ArrowStream {
    pub fn new(batches: impl RecordBatchReader + Send + 'static) -> Self {
        Self(Mutex::new(Some(Box::new(batches))))
    }
}

#[pymethods]
impl ArrowStream {
    /// The interface lets a producer ignore the schema that is asked for.
    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        let batches = self.0.lock().expect("not poisoned").take();
        let batches = batches.ok_or_else(|| PyValueError::new_err("the stream has been read already"))?;
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(batches), STREAM)
    }
}

pub fn import_stream(table: &Bound<PyAny>) -> PyResult<RecordBatchStreamReader> {
    let capsule = table.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
    let stream = capsule.pointer_checked(Some(STREAM))?;
    // SAFETY: a capsule of this name holds a stream, which is moved out while the capsule is alive.
    let reader = unsafe { RecordBatchStreamReader::from_raw(stream.cast().as_ptr()) };
    reader.map_err(|cause| PyValueError::new_err(cause.to_string()))
}

pub fn import_schema(schema: &Bound<PyAny>) -> PyResult<Schema> {
    let capsule = schema.call_method0("__arrow_c_schema__")?.cast_into::<PyCapsule>()?;
    let pointer = capsule.pointer_checked(Some(SCHEMA))?;
    // SAFETY: a capsule of this name holds a schema, which is only read, and while the capsule is alive.
    let schema = Schema::try_from(unsafe { pointer.cast::<FFI_ArrowSchema>().as_ref() });
    schema.map_err(|cause| PyValueError::new_err(cause.to_string()))
}
