//! Between Python's objects and their packed form. Types beyond the commonest are left to `chunkmill._values`.

use std::borrow::Cow;
use std::cell::RefCell;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use smallvec::SmallVec;

use super::{Container, Value};

/// An element that nests deeper, as one that holds itself does, is pickled whole.
const MAX_DEPTH: usize = 100;

/// What becomes of an object that has no packed form of its own.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// It is pickled, and so comes back as it was.
    Exact,
    /// It becomes the built-in value that equals it, or is refused as a key.
    Key,
    /// As for a key, and arrays become lists.
    Table,
}

enum Unpackable {
    TooDeep,
    Raised(PyErr),
}

impl From<PyErr> for Unpackable {
    fn from(error: PyErr) -> Self {
        Self::Raised(error)
    }
}

fn helpers(py: Python<'_>) -> PyResult<&Bound<'_, PyModule>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    Ok(MODULE.get_or_try_init(py, || py.import("chunkmill._values").map(Bound::unbind))?.bind(py))
}

pub fn pack(object: &Bound<PyAny>, purpose: Purpose, out: &mut Vec<u8>) -> PyResult<()> {
    let start = out.len();
    match pack_nested(object, purpose, 0, out) {
        Ok(()) => Ok(()),
        Err(Unpackable::Raised(error)) => Err(error),
        Err(Unpackable::TooDeep) if purpose == Purpose::Exact => {
            out.truncate(start);
            let pickled = helpers(object.py())?.call_method1("pickled", (object,))?;
            pickled.extract().map(|bytes| Value::Pickled(bytes).pack(out)).map_err(PyErr::from)
        }
        Err(Unpackable::TooDeep) => {
            Err(pyo3::exceptions::PyValueError::new_err(format!("the value nests more than {MAX_DEPTH} deep")))
        }
    }
}

fn pack_nested(object: &Bound<PyAny>, purpose: Purpose, depth: usize, out: &mut Vec<u8>) -> Result<(), Unpackable> {
    if depth > MAX_DEPTH {
        return Err(Unpackable::TooDeep);
    }
    let nested = |item: &Bound<PyAny>, out: &mut Vec<u8>| pack_nested(item, purpose, depth + 1, out);
    if let Ok(text) = object.cast_exact::<PyString>()
        && let Ok(text) = text.to_str()
    {
        Value::Str(text.as_bytes()).pack(out);
    } else if object.is_exact_instance_of::<PyInt>()
        && let Ok(number) = object.extract()
    {
        Value::Int(number).pack(out);
    } else if let Ok(number) = object.cast_exact::<PyFloat>() {
        Value::Float(number.value()).pack(out);
    } else if object.is_none() {
        Value::None.pack(out);
    } else if let Ok(dict) = object.cast_exact::<PyDict>() {
        let container = Container::dict(out);
        dict.iter().try_for_each(|(key, value)| nested(&key, out).and_then(|()| nested(&value, out)))?;
        container.close(out);
    } else if let Ok(tuple) = object.cast_exact::<PyTuple>() {
        let container = Container::tuple(out);
        tuple.iter_borrowed().try_for_each(|item| nested(&item, out))?;
        container.close(out);
    } else if let Ok(list) = object.cast_exact::<PyList>() {
        let container = Container::list(out);
        list.iter().try_for_each(|item| nested(&item, out))?;
        container.close(out);
    } else if let Ok(truth) = object.cast_exact::<PyBool>() {
        Value::Bool(truth.is_true()).pack(out);
    } else if let Ok(bytes) = object.cast_exact::<PyBytes>() {
        Value::Bytes(bytes.as_bytes()).pack(out);
    } else if let Some(equal) = pack_rare(object, purpose, out)? {
        nested(&equal, out)?;
    }
    Ok(())
}

/// Packs the object, or returns the built-in value to pack in its place.
fn pack_rare<'py>(
    object: &Bound<'py, PyAny>,
    purpose: Purpose,
    out: &mut Vec<u8>,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    let helper = match purpose {
        Purpose::Exact => "exact",
        Purpose::Key => "for_key",
        Purpose::Table => "for_table",
    };
    let described = helpers(object.py())?.call_method1(helper, (object,))?;
    let (kind, content): (Bound<PyString>, Bound<PyAny>) = described.extract()?;
    let value = match kind.to_str()? {
        "int" => Value::BigInt(content.extract()?),
        "decimal" => Value::Decimal(content.extract()?),
        "str" => Value::Str(content.extract()?),
        "date" => Value::Date(content.extract()?),
        "time" => Value::Time(content.extract()?),
        "datetime" => Value::Timestamp { nanos: content.extract()?, is_utc: false },
        "datetime_utc" => Value::Timestamp { nanos: content.extract()?, is_utc: true },
        "timedelta" => Value::Duration(content.extract()?),
        "uuid" => Value::Uuid(content.extract()?),
        "pickle" => Value::Pickled(content.extract()?),
        _ => return Ok(Some(content)),
    };
    value.pack(out);
    Ok(None)
}

pub fn unpack<'py>(py: Python<'py>, value: Value) -> PyResult<Bound<'py, PyAny>> {
    let all = |items: super::Items| items.map(|item| unpack(py, item)).collect::<PyResult<SmallVec<[_; 8]>>>();
    Ok(match value {
        Value::None => py.None().into_bound(py),
        Value::Bool(truth) => PyBool::new(py, truth).to_owned().into_any(),
        Value::Int(number) => PyInt::new(py, number).into_any(),
        Value::Float(number) => PyFloat::new(py, number).into_any(),
        Value::Str(text) => match PyString::from_bytes(py, text) {
            Ok(text) => text.into_any(),
            Err(_) => helpers(py)?.call_method1("make_str", (text,))?,
        },
        Value::Bytes(bytes) => PyBytes::new(py, bytes).into_any(),
        Value::List(items) => PyList::new(py, all(items)?)?.into_any(),
        Value::Tuple(items) => PyTuple::new(py, all(items)?)?.into_any(),
        Value::Dict(items) => {
            let dict = PyDict::new(py);
            items.pairs().try_for_each(|(key, value)| dict.set_item(unpack_name(py, key)?, unpack(py, value)?))?;
            dict.into_any()
        }
        Value::BigInt(digits) => helpers(py)?.call_method1("make_int", (digits,))?,
        Value::Decimal(digits) => helpers(py)?.call_method1("make_decimal", (digits,))?,
        Value::Date(days) => helpers(py)?.call_method1("make_date", (days,))?,
        Value::Time(nanos) => helpers(py)?.call_method1("make_time", (nanos,))?,
        Value::Timestamp { nanos, is_utc } => helpers(py)?.call_method1("make_datetime", (nanos, is_utc))?,
        Value::Duration(nanos) => helpers(py)?.call_method1("make_timedelta", (nanos,))?,
        Value::Uuid(number) => helpers(py)?.call_method1("make_uuid", (number,))?,
        Value::Pickled(bytes) => helpers(py)?.call_method1("unpickled", (bytes,))?,
    })
}

/// Rows repeat their columns' names, so recent ones are kept. That saves making and hashing a string for each.
fn unpack_name<'py>(py: Python<'py>, key: Value) -> PyResult<Bound<'py, PyAny>> {
    type Recent = Option<(Box<[u8]>, Py<PyAny>)>;
    thread_local! {
        static NAMES: RefCell<[Recent; 256]> = const { RefCell::new([const { None }; 256]) };
    }
    let Value::Str(name) = key else { return unpack(py, key) };
    if name.len() > 64 {
        return unpack(py, key);
    }
    let slot = usize::from(xxhash_rust::xxh3::xxh3_64(name) as u8);
    let kept = NAMES.with_borrow(|names| {
        names[slot].as_ref().filter(|(text, _)| **text == *name).map(|(_, object)| object.bind(py).clone())
    });
    kept.map_or_else(
        || {
            unpack(py, key)
                .inspect(|it| NAMES.with_borrow_mut(|all| all[slot] = Some((name.into(), it.clone().unbind()))))
        },
        Ok,
    )
}

/// The same value without pickles, as a key or a table needs it.
pub fn without_pickles<'a>(py: Python, packed: &'a [u8], purpose: Purpose) -> PyResult<Cow<'a, [u8]>> {
    if !Value::of(packed).has_pickles() {
        return Ok(packed.into());
    }
    let mut plain = Vec::new();
    pack(&unpack(py, Value::of(packed))?, purpose, &mut plain).map(|()| plain.into())
}
