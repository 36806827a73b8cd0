//! Makes elements of a reduce's input.

use std::sync::{Arc, Mutex};

use chunkmill_task::error::Result;
use chunkmill_task::raw::{self, GroupCursor};
use chunkmill_task::shuffle::{ReduceInput, ShuffleRecord};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::context::{Context, Function};
use super::element::Element;
use super::flow::Flow;
use super::lent::Lent;
use super::position;
use super::user_iterator::{GivenIterator, Results};
use crate::value::{Container, Items, Value, objects};

/// The groups of a reduce that its selection lets through.
pub struct Groups {
    context: Arc<Context>,
    input: Lent<ReduceInput>,
    cursor: Arc<Mutex<GroupCursor>>,
    is_open: bool,
    /// The position of the open group, and how many elements have come of it.
    parent: u64,
    given: u64,
}

impl Groups {
    pub fn new(context: &Arc<Context>, input: Lent<ReduceInput>, cursor: Arc<Mutex<GroupCursor>>) -> Self {
        Self { context: context.clone(), input, cursor, is_open: false, parent: 0, given: 0 }
    }

    #[inline]
    pub fn next_group(&mut self) -> Result<bool> {
        let mut cursor = self.cursor.lock().expect("not poisoned");
        let opened = self.input.with(|input| Ok(cursor.next(input)?.map(position::of_bytes)))?;
        (self.is_open, self.parent, self.given) = (opened.is_some(), opened.unwrap_or(0), 0);
        Ok(self.is_open)
    }

    /// Opens the next group of a shuffle in [buckets](super::buckets).
    pub fn next_bucket(&mut self) -> Result<bool> {
        self.next_group().inspect(|_| self.context.forbid_skipping())
    }

    /// What `take` makes of the open group's next record. It must not run Python code.
    #[inline]
    pub fn next_record<T>(&self, take: impl FnOnce(ShuffleRecord) -> Result<T>) -> Result<Option<T>> {
        if self.is_open { next_in_group(&self.input, take) } else { Ok(None) }
    }

    pub fn next_payload(&self) -> Result<Option<Vec<u8>>> {
        self.next_record(|record| Ok(record.payload.to_vec()))
    }

    /// The payload of the next group's first record.
    pub fn first_of_next_group(&mut self) -> Result<Option<Vec<u8>>> {
        self.next_group().and_then(|_| self.next_payload())
    }

    /// Sets the position for another element that comes of the open group.
    #[inline]
    pub fn give_position(&mut self) {
        self.context.set_position(position::child(self.parent, self.given));
        self.given += 1;
    }
}

#[inline]
fn next_in_group<T>(input: &Lent<ReduceInput>, take: impl FnOnce(ShuffleRecord) -> Result<T>) -> Result<Option<T>> {
    input.with(|input| raw::next_in_group(input)?.map(take).transpose())
}

/// A payload of these operators is the packed key and then a packed value.
fn key_and_value(payload: &[u8]) -> (Value<'_>, Value<'_>) {
    let mut items = Items(payload);
    (items.value(), items.value())
}

/// Every element, or with `only_first` the first of each group.
pub fn elements(mut groups: Groups, only_first: bool) -> Flow {
    Flow::of_elements(move |_| {
        let in_group = if only_first { None } else { groups.next_payload()? };
        let packed = in_group.map_or_else(|| groups.first_of_next_group(), |packed| Ok(Some(packed)))?;
        groups.give_position();
        Ok(packed.map(Element::Packed))
    })
}

pub fn counts(mut groups: Groups) -> Flow {
    let count_in = |payload: &[u8]| if let Value::Int(count) = key_and_value(payload).1 { count } else { 0 };
    Flow::of_elements(move |_| {
        let Some(first) = groups.first_of_next_group()? else { return Ok(None) };
        let (mut total, mut packed) = (count_in(&first), Vec::with_capacity(first.len() + 16));
        while let Some(count) = groups.next_record(|record| Ok(count_in(record.payload)))? {
            total += count;
        }
        let pair = Container::tuple(&mut packed);
        [Value::of(&first), Value::Int(total)].into_iter().for_each(|value| value.pack(&mut packed));
        pair.close(&mut packed);
        groups.give_position();
        Ok(Some(Element::Packed(packed)))
    })
}

pub fn reduced(mut groups: Groups, function: Function) -> Flow {
    Flow::of_elements(move |py| {
        let Some(first) = groups.first_of_next_group()? else { return Ok(None) };
        let (key, value) = key_and_value(&first);
        let mut total = objects::unpack(py, value)?;
        while let Some(payload) = groups.next_payload()? {
            total = function.call_with_two([&total, &objects::unpack(py, key_and_value(&payload).1)?], 1)?;
        }
        groups.give_position();
        Ok(Some(PyTuple::new(py, [objects::unpack(py, key)?, total])?.into_any().into()))
    })
}

pub fn grouped(mut groups: Groups, function: Function) -> Flow {
    let mut results: Option<Results> = None;
    Flow::of_elements(move |py| {
        loop {
            if let Some(element) = results.as_mut().map_or(Ok(None), |results| results.next(py))? {
                groups.give_position();
                return Ok(Some(element));
            }
            let Some(first) = groups.first_of_next_group()? else { return Ok(None) };
            let (key, value) = key_and_value(&first);
            let (key, input, mut first) = (objects::unpack(py, key)?, groups.input.clone(), Some(value.to_packed()));
            let members = move |_: Python| {
                let rest = || next_in_group(&input, |record| Ok(key_and_value(record.payload).1.to_packed()));
                Ok(first.take().map_or_else(rest, |first| Ok(Some(first)))?.map(Element::Packed))
            };
            let given = GivenIterator::new(py, Box::new(members))?;
            let returned = function.object(py).call1((&key, &given));
            results = Some(Results::new(given, returned, None)?);
        }
    })
}
