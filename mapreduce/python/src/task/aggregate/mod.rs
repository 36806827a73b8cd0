//! `aggregate`: each map folds its rows by group, and a reduce merges the partial results.
//!
//! A partial result is a group's packed keys and accumulators, and they cross the shuffle in [buckets](super::buckets).
//! For `count_distinct`, each value has a record of its own with a partial result that counts it. The record sorts
//! beside its duplicates, so the values need not fit in memory.

mod map;
mod reduce;

use std::cmp::Ordering;

use chunkmill_task::error::Result;
use chunkmill_task::table::ColumnError;
pub use map::map;
pub use reduce::reduce;

use super::element::unfit_key;
use crate::accumulator::{Accumulator, Fold};
use crate::stage::{Aggregate, Operator};
use crate::value::Items;
use crate::value::key::{self, Containers};

/// This keeps the number of groups within 32 bits.
const MAX_TABLE_BYTES: usize = 8 << 30;

/// What a map folds into an accumulator.
#[derive(Clone, Copy)]
enum Input<'a> {
    Rows,
    Column(&'a str),
    DistinctValues(&'a str),
}

/// The accumulators of all groups, group after group.
struct Accumulators<'a> {
    /// Those of one group. A mean has two.
    folds: Vec<(Fold, Input<'a>)>,
    values: Vec<Accumulator>,
    heap_bytes: usize,
}

impl<'a> Accumulators<'a> {
    fn new(aggregates: &'a [Aggregate]) -> Self {
        let of = |aggregate: &'a Aggregate| {
            let input = match (aggregate.operator, &aggregate.column) {
                (_, None) => Input::Rows,
                (Operator::CountDistinct, Some(name)) => Input::DistinctValues(name),
                (_, Some(name)) => Input::Column(name),
            };
            let folds = match aggregate.operator {
                Operator::Count | Operator::CountDistinct => &[Fold::Count][..],
                Operator::Sum => &[Fold::Sum],
                Operator::Min => &[Fold::Extreme(Ordering::Less)],
                Operator::Max => &[Fold::Extreme(Ordering::Greater)],
                Operator::Mean => &[Fold::Sum, Fold::Count],
            };
            folds.iter().map(move |fold| (*fold, input))
        };
        Self { folds: aggregates.iter().flat_map(of).collect(), values: Vec::new(), heap_bytes: 0 }
    }

    #[inline]
    fn resize(&mut self, groups: usize) {
        self.values.resize_with(groups * self.folds.len(), Accumulator::default);
    }

    #[inline]
    fn of_group(&self, group: usize) -> &[Accumulator] {
        &self.values[group * self.folds.len()..][..self.folds.len()]
    }

    /// Changes the group's accumulator with this index.
    #[inline(always)]
    fn update(
        &mut self,
        group: usize,
        index: usize,
        add: impl FnOnce(&mut Accumulator) -> Result<(), ColumnError>,
    ) -> Result {
        let accumulator = &mut self.values[group * self.folds.len() + index];
        let before = accumulator.heap_bytes();
        if let Err(error) = add(accumulator) {
            let name = if let Input::Column(name) = self.folds[index].1 { name } else { "" };
            return Err(error.within(name).into());
        }
        self.heap_bytes += accumulator.heap_bytes().saturating_sub(before);
        Ok(())
    }

    fn memory_bytes(&self) -> usize {
        size_of_val(&self.values[..]) + self.heap_bytes
    }

    fn clear(&mut self) {
        self.values.clear();
        self.heap_bytes = 0;
    }
}

/// Appends the bytes that are the same for all keys that equal the next `count` values.
#[inline(always)]
fn push_canonical(values: &mut Items, count: usize, out: &mut Vec<u8>) -> Result {
    let start = out.len();
    (0..count).try_for_each(|_| key::write(values.value(), Containers::Refused, out)).map_err(unfit_key)?;
    key::shorten_from(start, out);
    Ok(())
}
