//! The maps of `reduce_by`, `count_by` and `distinct`, which combine the elements of a key before the shuffle.
//!
//! A table is emptied into the shuffle when it is full. That depends on the elements alone, and the shuffle keeps the
//! order of equal keys, so a function need not be commutative.

use std::sync::Arc;

use chunkmill_task::error::Result;
use chunkmill_task::raw::{self, MapSink};
use chunkmill_task::shuffle::hash_partition;
use foldhash::HashMap;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt};
use smallvec::SmallVec;

use super::context::{Context, Function};
use super::element::{Element, Selector};
use super::flow::Flow;
use crate::stage::Key;
use crate::value::Value;
use crate::value::key::{self, Containers};
use crate::value::objects::{self, Purpose};

/// The size of a value that is no number is measured once in so many, since that means packing it.
const MEASURE_EVERY: usize = 16;
/// How many times larger an object is than its packed form, roughly.
const OBJECT_OVERHEAD: usize = 4;

type SmallBytes = SmallVec<[u8; 16]>;

/// Emits a record to the reduce that its key's hash chooses.
#[inline]
pub fn emit(sink: &mut MapSink, sort: &[u8], group_len: usize, payload: &[u8]) -> Result {
    sink.emit(hash_partition(&sort[..group_len], sink.partitions()), sort, group_len, payload)
}

/// Takes each element's key, in the form in which it is compared for equality.
pub struct KeyReader {
    selector: Selector<'static>,
    containers: Containers,
    buffer: Vec<u8>,
    pub bytes: Vec<u8>,
}

impl KeyReader {
    pub fn new(py: Python, key: &'static Key, containers: Containers) -> Result<Self> {
        Ok(Self { selector: Selector::new(py, key)?, containers, buffer: Vec::new(), bytes: Vec::new() })
    }

    /// Sets `bytes`, and returns the key itself.
    #[inline]
    pub fn read(&mut self, py: Python, element: &Element) -> Result<Element> {
        let key = self.selector.select(py, element)?;
        self.bytes.clear();
        key.write_key(py, self.containers, &mut self.buffer, &mut self.bytes)?;
        key::shorten(&mut self.bytes);
        Ok(key)
    }
}

/// For each key, its packed form as it first came and a value.
struct Table<V> {
    entries: HashMap<SmallBytes, (SmallBytes, V)>,
    bytes: usize,
    limit_bytes: usize,
    buffer: Vec<u8>,
}

impl<V> Table<V> {
    fn new(sink: &mut MapSink) -> Self {
        Self { entries: HashMap::default(), bytes: 0, limit_bytes: raw::share_memory(sink), buffer: Vec::new() }
    }

    fn insert(&mut self, py: Python, canonical: &[u8], key: &Element, value: V) -> Result {
        self.buffer.clear();
        key.pack(py, Purpose::Exact, &mut self.buffer)?;
        // A table that grows holds its old and its new slots for a moment.
        self.bytes += 3 * size_of::<(SmallBytes, SmallBytes, V)>() + canonical.len() + self.buffer.len();
        self.entries.insert(canonical.into(), (self.buffer[..].into(), value));
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.bytes > self.limit_bytes
    }

    fn drain(&mut self, context: &Context, sink: &mut MapSink, pack: impl Fn(V, &mut Vec<u8>) -> Result) -> Result {
        self.bytes = 0;
        context.in_engine(|| {
            self.entries.drain().try_for_each(|(canonical, (key, value))| {
                self.buffer.clear();
                self.buffer.extend_from_slice(&key);
                pack(value, &mut self.buffer)?;
                emit(sink, &canonical, canonical.len(), &self.buffer)
            })
        })
    }
}

pub fn count(py: Python, context: &Arc<Context>, key: &'static Key, flow: Flow, sink: &mut MapSink) -> Result {
    let (mut keys, mut table) = (KeyReader::new(py, key, Containers::Refused)?, Table::<i64>::new(sink));
    let pack = |count, out: &mut Vec<u8>| {
        Value::Int(count).pack(out);
        Ok(())
    };
    flow.for_each(py, context, |element| {
        let key = keys.read(py, element)?;
        match table.entries.get_mut(&keys.bytes[..]) {
            Some((_, count)) => *count += 1,
            None => table.insert(py, &keys.bytes, &key, 1)?,
        }
        if table.is_full() { table.drain(context, sink, pack) } else { Ok(()) }
    })?;
    table.drain(context, sink, pack)
}

pub fn reduce(
    py: Python,
    context: &Arc<Context>,
    (key, value, function, combines): (&'static Key, &Key, usize, bool),
    flow: Flow,
    sink: &mut MapSink,
) -> Result {
    let (mut keys, values) = (KeyReader::new(py, key, Containers::Refused)?, Selector::new(py, value)?);
    let (function, mut table) = (Function::load(py, function)?, Table::<Py<PyAny>>::new(sink));
    let pack = |total: Py<PyAny>, out: &mut Vec<u8>| Ok(objects::pack(total.bind(py), Purpose::Exact, out)?);
    let (mut next, mut unmeasured) = (flow.into_elements(context), 0_usize);
    while let Some(mut element) = next(py)? {
        if matches!((&element, &values), (Element::Packed(_), Selector::Function(_))) {
            element = element.into_object(py)?.into();
        }
        let key = keys.read(py, &element).map_err(|error| element.blame(py, error))?;
        let value = match values {
            Selector::Element => element,
            _ => values.select(py, &element).map_err(|error| element.blame(py, error)).inspect(|_| drop(element))?,
        };
        let value = value.into_object(py)?;
        if !(value.is_exact_instance_of::<PyInt>() || value.is_exact_instance_of::<PyFloat>()) {
            if unmeasured.is_multiple_of(MEASURE_EVERY) {
                table.buffer.clear();
                objects::pack(&value, Purpose::Exact, &mut table.buffer)?;
                table.bytes += MEASURE_EVERY * OBJECT_OVERHEAD * table.buffer.len();
            }
            unmeasured += 1;
        }
        match table.entries.get_mut(&keys.bytes[..]) {
            Some((_, total)) => *total = function.call_with_two([total.bind(py), &value], 1)?.unbind(),
            None => table.insert(py, &keys.bytes, &key, value.unbind())?,
        }
        if table.is_full() || !combines {
            table.drain(context, sink, pack)?;
        }
    }
    table.drain(context, sink, pack)
}

/// Emits an element unless this map remembers its key.
pub fn distinct(py: Python, context: &Arc<Context>, key: &'static Key, flow: Flow, sink: &mut MapSink) -> Result {
    let (mut keys, mut seen) =
        (KeyReader::new(py, key, Containers::Allowed)?, foldhash::HashSet::<SmallBytes>::default());
    let (most_keys, mut packed) = (raw::share_memory(sink) / 160, Vec::new());
    flow.for_each(py, context, |element| {
        keys.read(py, element)?;
        if seen.contains(&keys.bytes[..]) {
            return Ok(());
        }
        if seen.len() >= most_keys {
            seen.clear();
        }
        seen.insert(keys.bytes[..].into());
        packed.clear();
        element.pack(py, Purpose::Exact, &mut packed)?;
        emit(sink, &keys.bytes, keys.bytes.len(), &packed)
    })
}
