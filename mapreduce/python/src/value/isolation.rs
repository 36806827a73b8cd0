//! Keeps a function from changing an element that something else still refers to.
//!
//! Fused steps hand objects on without packing them. That is the same as a copy only if nobody else can reach a part of
//! the object that may change, which reference counts show.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple, PyType};

const MAX_DEPTH: usize = 16;

/// The object itself if it is the caller's alone, and otherwise a deep copy.
#[inline]
pub fn isolated(object: Bound<'_, PyAny>) -> PyResult<Bound<'_, PyAny>> {
    if is_atom(&object) || is_private(&object, 1, false, 0) {
        return Ok(object);
    }
    object.py().import("chunkmill._values")?.call_method1("copied", (object,))
}

#[inline]
fn is_atom(object: &Bound<PyAny>) -> bool {
    object.is_exact_instance_of::<PyString>()
        || object.is_exact_instance_of::<PyInt>()
        || object.is_exact_instance_of::<PyFloat>()
        || object.is_none()
        || object.is_exact_instance_of::<PyBool>()
        || object.is_exact_instance_of::<PyBytes>()
}

#[inline]
pub fn references(object: &Bound<PyAny>) -> isize {
    // SAFETY: the object is alive, and this thread is attached to the interpreter.
    unsafe { pyo3::ffi::Py_REFCNT(object.as_ptr()) }
}

/// `expected` references are the caller's own. `in_shared` says that others can reach a tuple that holds the object.
fn is_private(object: &Bound<PyAny>, expected: isize, in_shared: bool, depth: usize) -> bool {
    let is_shared = in_shared || references(object) > expected;
    // An item is referred to by its container, and by the iterator that gives it.
    let item_is_private = |item: Bound<PyAny>| is_atom(&item) || is_private(&item, 2, is_shared, depth + 1);
    if depth > MAX_DEPTH {
        false
    } else if let Ok(tuple) = object.cast::<PyTuple>() {
        tuple.iter().all(item_is_private)
    } else if is_shared {
        false
    } else if let Ok(dict) = object.cast::<PyDict>() {
        dict.iter().map(|(_, value)| value).all(item_is_private)
    } else if let Ok(list) = object.cast::<PyList>() {
        list.iter().all(item_is_private)
    } else {
        // The collector knows what an object refers to, but not the array that one of NumPy's is a view of.
        let py = object.py();
        let is_view = object.hasattr(intern!(py, "__array_interface__")).unwrap_or(true)
            && !object.getattr(intern!(py, "base")).is_ok_and(|base| base.is_none());
        let referents =
            py.import(intern!(py, "gc")).and_then(|gc| gc.call_method1(intern!(py, "get_referents"), (object,)));
        let referents = referents.and_then(|list| list.extract::<Vec<Bound<PyAny>>>());
        !is_view
            && referents.is_ok_and(|all| all.into_iter().all(|it| it.is_instance_of::<PyType>() || item_is_private(it)))
    }
}
