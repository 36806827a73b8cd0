//! An element in either of its forms, and the keys that are taken from it.

use chunkmill_task::error::{Error, Result};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use super::context::{Function, explain};
use crate::stage::Key;
use crate::table::{columns_of, not_a_row};
use crate::value::isolation::isolated;
use crate::value::key::{self, Containers};
use crate::value::objects::{self, Purpose};
use crate::value::{Container, Value};

/// An element becomes an object only when a function needs it.
pub enum Element {
    Object(Py<PyAny>),
    Packed(Vec<u8>),
}

impl From<Bound<'_, PyAny>> for Element {
    #[inline]
    fn from(object: Bound<PyAny>) -> Self {
        Self::Object(object.unbind())
    }
}

impl Element {
    /// An object that a function may change or keep.
    #[inline]
    pub fn into_object(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        match self {
            Self::Object(object) => isolated(object.into_bound(py)),
            Self::Packed(packed) => objects::unpack(py, Value::of(&packed)),
        }
    }

    /// An object to look at.
    #[inline]
    pub fn object<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        match self {
            Self::Object(object) => Ok(object.bind(py).clone()),
            Self::Packed(packed) => objects::unpack(py, Value::of(packed)),
        }
    }

    #[inline]
    pub fn pack(&self, py: Python, purpose: Purpose, out: &mut Vec<u8>) -> PyResult<()> {
        match self {
            Self::Packed(packed) if purpose == Purpose::Exact || !Value::of(packed).has_pickles() => {
                out.extend_from_slice(packed);
                Ok(())
            }
            _ => objects::pack(&self.object(py)?, purpose, out),
        }
    }

    /// Packs a row as a dict, whatever kind of mapping it is.
    pub fn pack_row(&self, py: Python, out: &mut Vec<u8>) -> Result {
        let start = out.len();
        self.pack(py, Purpose::Exact, out)?;
        if let Value::Pickled(_) = Value::of(&out[start..]) {
            out.truncate(start);
            objects::pack(self.mapping(py)?.as_any(), Purpose::Exact, out)?;
        }
        columns_of(Value::of(&out[start..])).map(drop)
    }

    fn mapping<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyDict>> {
        let object = self.object(py)?;
        if let Ok(dict) = object.cast_exact::<PyDict>() {
            return Ok(dict.clone());
        }
        let (dict, type_name) = (PyDict::new(py), object.get_type().name()?);
        dict.update(object.cast().map_err(|_| not_a_row(&type_name.to_string_lossy()))?)?;
        Ok(dict)
    }

    pub fn column(&self, py: Python, name: &str) -> Result<Self> {
        let found = match self {
            Self::Packed(packed) if let Value::Dict(columns) = Value::of(packed) => {
                columns.get(name.as_bytes()).map(|value| Self::Packed(value.to_packed()))
            }
            _ => self.mapping(py)?.get_item(name)?.map(Self::from),
        };
        found.ok_or_else(|| no_column(name))
    }

    /// Appends its canonical form as a key. `buffer` is for scratch.
    #[inline]
    pub fn write_key(&self, py: Python, containers: Containers, buffer: &mut Vec<u8>, out: &mut Vec<u8>) -> Result {
        let value = match self {
            Self::Object(object)
                if let Ok(text) = object.bind(py).cast_exact::<PyString>()
                    && let Ok(text) = text.to_str() =>
            {
                Value::Str(text.as_bytes())
            }
            _ => {
                buffer.clear();
                self.pack(py, Purpose::Key, buffer)?;
                Value::of(buffer)
            }
        };
        key::write(value, containers, out).map_err(unfit_key)
    }

    /// Says in an error that it is about this element.
    #[cold]
    pub fn blame(&self, py: Python, error: impl Into<Error>) -> Error {
        explain(py, error.into(), self.object(py).ok().as_ref())
    }
}

pub fn no_column(name: &str) -> Error {
    format!("a row has no column {name:?}").into()
}

pub fn unfit_key(type_name: &str) -> Error {
    format!("a {type_name} cannot be a key; use strings, bytes, numbers, dates, times, UUIDs, None or tuples of them")
        .into()
}

/// Takes a key, or a value, from elements.
pub enum Selector<'a> {
    Element,
    Column(&'a str),
    Columns(&'a [String]),
    Function(Function),
}

impl<'a> Selector<'a> {
    pub fn new(py: Python, key: &'a Key) -> Result<Self> {
        Ok(match key {
            Key::Element => Self::Element,
            Key::Column(name) => Self::Column(name),
            Key::Columns(names) => Self::Columns(names),
            Key::Function(index) => Self::Function(Function::load(py, *index)?),
        })
    }

    #[inline]
    pub fn select(&self, py: Python, element: &Element) -> Result<Element> {
        Ok(match (self, element) {
            (Self::Element, Element::Object(object)) => Element::Object(object.clone_ref(py)),
            (Self::Element, Element::Packed(packed)) => Element::Packed(packed.clone()),
            (Self::Function(function), _) => function.call(&element.object(py)?)?.into(),
            (Self::Column(name), _) => element.column(py, name)?,
            (Self::Columns(names), _) => {
                let mut packed = Vec::new();
                let tuple = Container::tuple(&mut packed);
                for name in *names {
                    element.column(py, name)?.pack(py, Purpose::Exact, &mut packed)?;
                }
                tuple.close(&mut packed);
                Element::Packed(packed)
            }
        })
    }
}
