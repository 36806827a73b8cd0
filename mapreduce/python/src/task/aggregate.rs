//! `aggregate`: each map folds its rows by group, and a reduce merges the partial results.
//!
//! A group's record holds its packed keys and accumulators. `count_distinct` adds a record for each value, which sorts
//! after those and beside its duplicates, so that the values need not fit in memory.

use std::cmp::Ordering;
use std::sync::Arc;

use chunkmill_parquet::internal::Scalar;
use chunkmill_task::error::Result;
use chunkmill_task::protocol::Fault;
use chunkmill_task::raw::{self, MapSink};
use chunkmill_task::table::ColumnError;
use foldhash::HashSet;
use pyo3::Python;

use super::combine::emit;
use super::context::Context;
use super::element::{Element, unfit_key};
use super::flow::{Batch, Flow};
use super::groups::Groups;
use crate::accumulator::{Accumulator, Fold};
use crate::group_numbers::{GroupNumbers, short_key};
use crate::stage::{Aggregate, Operator};
use crate::table::rows::BatchColumn;
use crate::value::key::{self, Containers};
use crate::value::objects::Purpose;
use crate::value::{Container, Items, Value};

/// The accumulators of a group, each with its column. A mean has two, and `count_distinct` none.
fn folds(aggregates: &[Aggregate]) -> Vec<(Fold, Option<&str>)> {
    let of = |aggregate: &Aggregate| match aggregate.operator {
        Operator::Count => &[Fold::Count][..],
        Operator::Sum => &[Fold::Sum],
        Operator::Min => &[Fold::Extreme(Ordering::Less)],
        Operator::Max => &[Fold::Extreme(Ordering::Greater)],
        Operator::Mean => &[Fold::Sum, Fold::Count],
        Operator::CountDistinct => &[],
    };
    aggregates.iter().flat_map(|it| of(it).iter().map(|fold| (*fold, it.column.as_deref()))).collect()
}

struct GroupTable<'a> {
    keys: &'a [String],
    folds: Vec<(Fold, Option<&'a str>)>,
    /// The columns of `count_distinct`, each with the index of its aggregate.
    distinct: Vec<(u32, &'a str)>,
    groups: GroupNumbers,
    accumulators: Vec<Accumulator>,
    /// The sort bytes of `count_distinct`'s records, and the length of their group.
    values: HashSet<(Box<[u8]>, usize)>,
    /// What the accumulators and those values hold on the heap.
    heap_bytes: usize,
    canonical: Vec<u8>,
}

pub fn map(
    py: Python,
    context: &Arc<Context>,
    (keys, aggregates): (&[String], &[Aggregate]),
    flow: Flow,
    sink: &mut MapSink,
) -> Result {
    let distinct = (0..).zip(aggregates).filter(|(_, it)| it.operator == Operator::CountDistinct);
    let distinct = distinct.filter_map(|(index, it)| Some((index, it.column.as_deref()?))).collect();
    let (groups, accumulators, values, canonical) = Default::default();
    let folds = folds(aggregates);
    let mut table = GroupTable { keys, folds, distinct, groups, accumulators, values, heap_bytes: 0, canonical };
    // Three quarters of the memory, since a group that fits saves sorting all its rows.
    let limit_bytes = raw::share_memory(sink) + raw::share_memory(sink);
    let mut drain_if_full = |table: &mut GroupTable| match table.bytes() > limit_bytes {
        true => context.in_engine(|| table.drain(sink)),
        false => Ok(()),
    };
    match flow {
        Flow::Batches(mut next) => {
            while let Some(batch) = next(py)? {
                table.add_batch(&batch).and_then(|()| drain_if_full(&mut table))?;
            }
        }
        rows => rows.for_each(py, context, |row| table.add_row(py, row).and_then(|()| drain_if_full(&mut table)))?,
    }
    context.in_engine(|| table.drain(sink))
}

impl GroupTable<'_> {
    fn bytes(&self) -> usize {
        self.groups.bytes() + size_of_val(&self.accumulators[..]) + self.heap_bytes
    }

    fn add_accumulators(&mut self) {
        self.accumulators.resize_with(self.groups.count() * self.folds.len(), Accumulator::default);
    }

    #[inline]
    fn fold(
        &mut self,
        group: usize,
        index: usize,
        add: impl FnOnce(&mut Accumulator, Fold) -> Result<(), ColumnError>,
    ) -> Result {
        let ((fold, column), accumulator) =
            (self.folds[index], &mut self.accumulators[group * self.folds.len() + index]);
        let before = accumulator.heap_bytes();
        add(accumulator, fold).map_err(|error| error.within(column.unwrap_or_default()))?;
        self.heap_bytes += accumulator.heap_bytes().saturating_sub(before);
        Ok(())
    }

    /// Notes a value of `count_distinct` for the group of these packed keys.
    fn note_distinct(&mut self, keys: &[u8], index: u32, value: Value) -> Result {
        if !matches!(value, Value::None) {
            write_canonical(Items(keys), &mut self.canonical)?;
            let mut canonical = Vec::new();
            key::write(value, Containers::Allowed, &mut canonical).map_err(unfit_key)?;
            key::shorten(&mut canonical);
            let sort = [&self.canonical[..], &index.to_be_bytes(), &canonical].concat();
            let bytes = 80 + sort.len();
            self.heap_bytes += if self.values.insert((sort.into(), self.canonical.len())) { bytes } else { 0 };
        }
        Ok(())
    }

    fn add_row(&mut self, py: Python, row: &Element) -> Result {
        let (mut keys, mut packed) = (Vec::new(), Vec::new());
        let read = |name: &str, out: &mut Vec<u8>| {
            Ok::<_, chunkmill_task::error::Error>(row.column(py, name)?.pack(py, Purpose::Key, out)?)
        };
        self.keys.iter().try_for_each(|name| read(name, &mut keys))?;
        let (known, group) = (self.groups.count(), self.groups.number(&keys) as usize);
        if group == known {
            // This refuses an unfit key while its row can still be named.
            write_canonical(Items(&keys), &mut self.canonical)?;
            self.add_accumulators();
        }
        for index in 0..self.folds.len() {
            packed.clear();
            match self.folds[index] {
                (Fold::Count, Some(name)) => row.column(py, name)?.pack(py, Purpose::Exact, &mut packed)?,
                (_, Some(name)) => read(name, &mut packed)?,
                (_, None) => {}
            }
            self.fold(group, index, |it, fold| it.add(fold, Items(&packed).next().unwrap_or(Value::Int(1))))?;
        }
        for position in 0..self.distinct.len() {
            let (index, name) = self.distinct[position];
            packed.clear();
            read(name, &mut packed).and_then(|()| self.note_distinct(&keys, index, Value::of(&packed)))?;
        }
        Ok(())
    }

    /// Finds all groups first, and then folds one column at a time, so that the cache misses of many rows overlap.
    fn add_batch(&mut self, Batch { rows, .. }: &Batch) -> Result {
        let keys = self.keys.iter().map(|name| BatchColumn::named(rows, name)).collect::<Result<Vec<_>, _>>()?;
        let distinct = self.distinct.iter().map(|(index, name)| Ok((*index, BatchColumn::named(rows, name)?)));
        let distinct = distinct.collect::<Result<Vec<_>>>()?;
        let (mut packed, mut all_keys, mut ends) = (Vec::new(), Vec::new(), vec![0]);
        for row in 0..rows.num_rows() {
            keys.iter().for_each(|column| column.pack(row, &mut all_keys));
            ends.push(all_keys.len());
        }
        let keys_of = |row: usize| &all_keys[ends[row]..ends[row + 1]];
        let short_keys = Vec::from_iter((0..rows.num_rows()).map(|row| short_key(keys_of(row))));
        let known = Vec::from_iter(short_keys.iter().map(|key| self.groups.find(key.as_ref()?)));
        let number =
            |(row, known): (usize, Option<u32>)| known.unwrap_or_else(|| self.groups.number(keys_of(row))) as usize;
        let groups = Vec::from_iter(known.into_iter().enumerate().map(number));
        self.add_accumulators();
        for (index, column) in &distinct {
            for row in 0..rows.num_rows() {
                packed.clear();
                column.pack(row, &mut packed);
                self.note_distinct(keys_of(row), *index, Value::of(&packed))?;
            }
        }
        for index in 0..self.folds.len() {
            let column = self.folds[index].1.map(|name| BatchColumn::named(rows, name)).transpose()?;
            let is_plain = column.as_ref().is_none_or(|it| it.data_type().is_numeric());
            for (row, &group) in groups.iter().enumerate() {
                self.fold(group, index, |accumulator, fold| {
                    match column.as_ref().map(|it| (it, it.cells.scalar(row))) {
                        None => accumulator.add(fold, Value::Int(1)),
                        Some((_, Some(Scalar::Int(number)))) if is_plain && let Ok(number) = number.try_into() => {
                            accumulator.add(fold, Value::Int(number))
                        }
                        Some((_, Some(Scalar::Float(number)))) => accumulator.add(fold, Value::Float(number)),
                        Some((_, Some(Scalar::Decimal(digits, scale)))) if fold == Fold::Sum => {
                            accumulator.add_decimal(digits, scale)
                        }
                        Some((column, _)) => {
                            packed.clear();
                            column.pack(row, &mut packed);
                            accumulator.add(fold, Value::of(&packed))
                        }
                    }
                })?;
            }
        }
        Ok(())
    }

    fn drain(&mut self, sink: &mut MapSink) -> Result {
        let (mut payload, mut keys) = (Vec::new(), Items(&self.groups.keys));
        for number in 0..self.groups.count() {
            payload.clear();
            keys.by_ref().take(self.keys.len()).for_each(|key| key.pack(&mut payload));
            write_canonical(Items(&payload), &mut self.canonical)?;
            let accumulators = &self.accumulators[number * self.folds.len()..][..self.folds.len()];
            accumulators.iter().for_each(|accumulator| accumulator.pack(&mut payload));
            emit(sink, &self.canonical, self.canonical.len(), &payload)?;
        }
        self.groups.clear();
        self.accumulators.clear();
        self.heap_bytes = 0;
        self.values.drain().try_for_each(|(sort, group_len)| emit(sink, &sort, group_len, &[]))
    }
}

/// Replaces `out` by what the records of the group with these keys share.
#[inline]
fn write_canonical(mut keys: Items, out: &mut Vec<u8>) -> Result {
    out.clear();
    keys.try_for_each(|it| key::write(it, Containers::Refused, out)).map_err(unfit_key)?;
    key::shorten(out);
    Ok(())
}

pub fn reduce(keys: &'static [String], aggregates: &'static [Aggregate], mut groups: Groups) -> Flow {
    let folds = folds(aggregates);
    let (mut accumulators, mut counts) = (vec![Accumulator::Empty; folds.len()], vec![0; aggregates.len()]);
    let (mut key_values, mut last_value) = (Vec::new(), Vec::new());
    // Without keys there is one row, even if there is no input.
    let mut owes_row = keys.is_empty();
    Flow::of_elements(move |_| {
        let is_owed = std::mem::take(&mut owes_row);
        if !groups.next_group()? && !is_owed {
            return Ok(None);
        }
        accumulators.fill(Accumulator::Empty);
        counts.fill(0);
        key_values.clear();
        let mut merge = |record: chunkmill_task::shuffle::ShuffleRecord| {
            if let Some(index) = record.sort[record.group_len..].first_chunk() {
                counts[u32::from_be_bytes(*index) as usize] += i64::from(last_value != record.sort);
                record.sort.clone_into(&mut last_value);
                return Ok(());
            }
            let (mut values, is_first) = (Items(record.payload), key_values.is_empty());
            values.by_ref().take(keys.len()).filter(|_| is_first).for_each(|key| key.pack(&mut key_values));
            for ((accumulator, (fold, column)), value) in accumulators.iter_mut().zip(&folds).zip(values) {
                let added = accumulator.add(if *fold == Fold::Count { Fold::Sum } else { *fold }, value);
                added.map_err(|error| error.within(column.unwrap_or_default()))?;
            }
            Ok(())
        };
        while groups.next_record(&mut merge)?.is_some() {}
        groups.give_position();
        let row = finish_row(keys.iter().zip(Items(&key_values)), aggregates, &accumulators, &counts);
        Ok(Some(Element::Packed(row.map_err(|error| Fault::Usage(error.to_string()))?)))
    })
}

fn finish_row<'a>(
    keys: impl Iterator<Item = (&'a String, Value<'a>)>,
    aggregates: &[Aggregate],
    mut accumulators: &[Accumulator],
    distinct_counts: &[i64],
) -> Result<Vec<u8>, ColumnError> {
    let mut out = Vec::with_capacity(64);
    let row = Container::dict(&mut out);
    for (name, value) in keys {
        Value::Str(name.as_bytes()).pack(&mut out);
        value.pack(&mut out);
    }
    let mut next = || accumulators.split_off_first().expect("each fold has an accumulator");
    for (Aggregate { name, operator, column }, distinct_count) in aggregates.iter().zip(distinct_counts) {
        Value::Str(name.as_bytes()).pack(&mut out);
        match operator {
            Operator::CountDistinct => Value::Int(*distinct_count).pack(&mut out),
            Operator::Min | Operator::Max => next().pack(&mut out),
            Operator::Count => Value::Int(if let Accumulator::Int(count) = next() { *count } else { 0 }).pack(&mut out),
            Operator::Sum => {
                let sum = next();
                sum.check_sum().map_err(|error| error.within(column.as_deref().unwrap_or_default()))?;
                sum.pack(&mut out);
            }
            Operator::Mean => match (next(), next()) {
                (sum, Accumulator::Int(count)) => Value::Float(sum.to_f64() / *count as f64).pack(&mut out),
                _ => Value::None.pack(&mut out),
            },
        }
    }
    row.close(&mut out);
    Ok(out)
}
