//! The exception for whatever the engine refuses or cannot do.

use pyo3::PyErr;
use pyo3::exceptions::PyException;

pyo3::create_exception!(
    chunkmill,
    ChunkmillError,
    PyException,
    "Chunkmill refused a request, or could not carry it out."
);

pub fn failed(cause: impl ToString) -> PyErr {
    ChunkmillError::new_err(cause.to_string())
}
