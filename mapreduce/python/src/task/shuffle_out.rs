//! The end of a map that has reduces: gives each element its sort bytes and its partition.

use std::sync::{Arc, Mutex};

use chunkmill_task::error::Result;
use chunkmill_task::raw::{self, MapSink};
use pyo3::Python;

use super::combine::{self, KeyReader, emit};
use super::context::Context;
use super::element::{Element, Selector};
use super::flow::Flow;
use super::sources::Origin;
use super::{aggregate, join, position, schemas};
use crate::stage::{Key, Shuffle, Side};
use crate::value::key::Containers;
use crate::value::objects::Purpose;

pub fn write(
    py: Python,
    context: &Arc<Context>,
    shuffle: &'static Shuffle,
    (flow, origin): (Flow, &Mutex<Origin>),
    sink: &mut MapSink,
) -> Result {
    let (partitions, origin) = (u128::from(sink.partitions()), || *origin.lock().expect("not poisoned"));
    let mut payload = Vec::new();
    let mut send = |sink: &mut MapSink, partition: Option<u128>, sort: &[u8], element: &Element| {
        payload.clear();
        element.pack(py, Purpose::Exact, &mut payload)?;
        match partition {
            Some(partition) => sink.emit(partition as u32, sort, sort.len(), &payload),
            None => emit(sink, sort, sort.len(), &payload),
        }
    };
    match shuffle {
        Shuffle::Reduce { key, value, function, combines } => {
            combine::reduce(py, context, (key, value, *function, *combines), flow, sink)
        }
        Shuffle::Count(key) => combine::count(py, context, key, flow, sink),
        Shuffle::Distinct(key) => combine::distinct(py, context, key, flow, sink),
        Shuffle::Aggregate { keys, aggregates } => aggregate::map(py, context, (keys, aggregates), flow, sink),
        Shuffle::Group { key, sort_by, .. } => group(py, context, (key, sort_by.as_ref()), flow, sink),
        Shuffle::Join(join) => {
            let side = || if origin().folder == 0 { Side::Left } else { Side::Right };
            match (schemas::of_tables(join, None)?, flow) {
                (Some(schemas), Flow::Batches(next)) => {
                    join::tables::map(py, context, (join, &schemas), (next, side), sink)
                }
                (Some(_), Flow::Elements(_)) => Err("the sides of a join of tables are not in batches".into()),
                (None, flow) => join::elements::map(py, context, join, (flow, side), sink),
            }
        }
        Shuffle::Sort { key, descending } => {
            let (selector, ranges) = (Selector::new(py, key)?, raw::range_partitioner(&context.task));
            let (mut sort, mut buffer) = (Vec::new(), Vec::new());
            flow.for_each(py, context, |element| {
                sort.clear();
                selector.select(py, element)?.write_key(py, Containers::Refused, &mut buffer, &mut sort)?;
                if *descending {
                    sort.iter_mut().for_each(|byte| *byte = !*byte);
                }
                send(sink, Some(ranges(&sort).into()), &sort, element)
            })
        }
        Shuffle::Hash(key) => {
            let mut keys = KeyReader::new(py, key, Containers::Refused)?;
            flow.for_each(py, context, |element| {
                keys.read(py, element).and_then(|_| send(sink, None, &keys.bytes, element))
            })
        }
        Shuffle::Random(seed) => flow.for_each(py, context, |element| {
            let random = position::child(context.position(), *seed);
            send(sink, Some((u128::from(random) * partitions) >> 64), &random.to_be_bytes(), element)
        }),
        Shuffle::Gather => flow.for_each(py, context, |element| send(sink, Some(0), &[], element)),
        Shuffle::Balance(total) => flow.for_each(py, context, |element| {
            let index = origin().index;
            send(sink, Some(u128::from(index) * partitions / u128::from(*total)), &index.to_be_bytes(), element)
        }),
    }
}

fn group(
    py: Python,
    context: &Arc<Context>,
    (key, sort_by): (&'static Key, Option<&Key>),
    flow: Flow,
    sink: &mut MapSink,
) -> Result {
    let (mut keys, order) =
        (KeyReader::new(py, key, Containers::Refused)?, sort_by.map(|it| Selector::new(py, it)).transpose()?);
    let (mut payload, mut buffer) = (Vec::new(), Vec::new());
    flow.for_each(py, context, |element| {
        payload.clear();
        keys.read(py, element)?.pack(py, Purpose::Exact, &mut payload)?;
        element.pack(py, Purpose::Exact, &mut payload)?;
        let group_len = keys.bytes.len();
        if let Some(order) = &order {
            order.select(py, element)?.write_key(py, Containers::Refused, &mut buffer, &mut keys.bytes)?;
        }
        emit(sink, &keys.bytes, group_len, &payload)
    })
}
