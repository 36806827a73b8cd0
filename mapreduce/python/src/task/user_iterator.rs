//! Iterators between the engine and a user's function: the one that it is given, and the one that it returns.

use std::sync::{Mutex, MutexGuard, PoisonError};

use chunkmill_task::error::{Error, Result};
use pyo3::exceptions::{PyBaseException, PyRuntimeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use pyo3::types::{PyBytes, PyDict, PyIterator, PyList, PyString};

use super::context::{explain, note_element, raised};
use super::element::Element;
use super::flow::Elements;
use crate::value::isolation::references;

pyo3::create_exception!(chunkmill, EarlierStepFailed, PyBaseException, "Ends a function whose input has failed.");

/// The elements that a function iterates over.
#[pyclass(frozen, module = "chunkmill._native", name = "Elements")]
pub struct GivenIterator(Mutex<Given>);

struct Given {
    /// Absent once the function's turn is over.
    elements: Option<Elements>,
    /// It fails the task even if the function catches the exception.
    error: Option<Error>,
    last: Option<Py<PyAny>>,
}

impl GivenIterator {
    pub fn new(py: Python<'_>, elements: Elements) -> PyResult<Bound<'_, Self>> {
        Bound::new(py, Self(Mutex::new(Given { elements: Some(elements), error: None, last: None })))
    }

    fn state(&self, py: Python) -> MutexGuard<'_, Given> {
        self.0.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }

    /// The error of an earlier step if there was one, and else the function's own.
    pub fn explain(&self, py: Python, error: PyErr, subject: Option<&Bound<PyAny>>) -> Error {
        let mut state = self.state(py);
        let last = state.last.take().map(|last| last.into_bound(py));
        let earlier = state.error.take();
        drop(state);
        earlier.unwrap_or_else(|| explain(py, error.into(), subject.or(last.as_ref())))
    }

    fn close(&self, py: Python) -> Result {
        let mut state = self.state(py);
        state.elements = None;
        state.error.take().map_or(Ok(()), Err)
    }
}

#[pymethods]
impl GivenIterator {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let state = &mut *self.state(py);
        let too_late = || PyRuntimeError::new_err("this iterator is used after its function has ended; keep a list");
        let next = state.elements.as_mut().ok_or_else(too_late)?;
        state.last = None;
        if state.error.is_none() {
            match next(py).and_then(|element| Ok(element.map(|it| it.into_object(py)).transpose()?)) {
                Ok(object) => {
                    object.iter().for_each(note_element);
                    state.last = object.clone().map(Bound::unbind);
                    return Ok(object);
                }
                Err(error) => state.error = Some(error),
            }
        }
        Err(EarlierStepFailed::new_err("an earlier step has failed"))
    }
}

/// Refuses one element where several are due, since its letters or its keys would be taken for them.
pub fn checked_results(returned: Bound<PyAny>) -> PyResult<Bound<PyAny>> {
    if returned.is_none()
        || returned.is_instance_of::<PyString>()
        || returned.is_instance_of::<PyBytes>()
        || returned.is_instance_of::<PyDict>()
    {
        let name = returned.get_type().name()?;
        return Err(PyTypeError::new_err(format!(
            "the function must yield its results or return a list of them, not a {name}"
        )));
    }
    Ok(returned)
}

/// What a function has returned for an iterator that it was given.
pub struct Results {
    given: Py<GivenIterator>,
    returned: Option<Py<PyIterator>>,
    /// What a failure is about, if not the last element that the function took.
    subject: Option<Py<PyAny>>,
}

impl Results {
    pub fn new(
        given: Bound<GivenIterator>,
        returned: PyResult<Bound<PyAny>>,
        subject: Option<Bound<PyAny>>,
    ) -> Result<Self> {
        let py = given.py();
        let iterate = |returned| checked_results(returned)?.try_iter();
        let returned = returned.and_then(iterate).map_err(|error| given.get().explain(py, error, subject.as_ref()))?;
        Ok(Self { given: given.unbind(), returned: Some(returned.unbind()), subject: subject.map(Bound::unbind) })
    }

    pub fn next(&mut self, py: Python) -> Result<Option<Element>> {
        let Some(returned) = &self.returned else { return Ok(None) };
        match returned.bind(py).clone().next() {
            Some(Ok(object)) => Ok(Some(object.into())),
            Some(Err(error)) => Err(self.given.get().explain(py, error, self.subject.as_ref().map(|it| it.bind(py)))),
            None => {
                self.returned = None;
                self.given.get().close(py).map(|()| None)
            }
        }
    }
}

/// What a function of `flat_map` has returned for one element.
pub enum Expansion {
    /// The items of a list that nobody else has. Without the list, they need not be copied for the next function.
    Items(std::vec::IntoIter<Py<PyAny>>),
    Iterator(Py<PyIterator>, Py<PyAny>),
}

impl Expansion {
    pub fn empty() -> Self {
        Self::Items(Vec::new().into_iter())
    }

    #[inline]
    pub fn new(returned: Bound<PyAny>, element: Bound<PyAny>) -> Result<Self> {
        Ok(match returned.cast_exact::<PyList>() {
            Ok(list) if references(&returned) == 1 => {
                Self::Items(Vec::from_iter(list.iter().map(Bound::unbind)).into_iter())
            }
            _ => {
                Self::Iterator(returned.try_iter().map_err(|error| raised(error, &element))?.unbind(), element.unbind())
            }
        })
    }

    #[inline]
    pub fn next(&mut self, py: Python) -> Result<Option<Element>> {
        match self {
            Self::Items(items) => Ok(items.next().map(Element::Object)),
            Self::Iterator(iterator, element) => match iterator.bind(py).clone().next().transpose() {
                Ok(object) => Ok(object.map(Element::from)),
                Err(error) => Err(raised(error, element.bind(py))),
            },
        }
    }
}
