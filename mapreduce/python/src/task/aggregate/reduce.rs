//! Merges the partial results of one bucket after another, and makes rows of them.
//!
//! Once the table is full, the partial results of further groups are divided among files by their hashes. Each of those
//! is then merged as a bucket is.

use std::ops::Range;
use std::sync::Arc;

use chunkmill_task::error::Result;
use chunkmill_task::protocol::Fault;
use chunkmill_task::raw::prefetch;
use chunkmill_task::shuffle::ShuffleRecord;
use chunkmill_task::table::ColumnError;

use super::{Accumulators, MAX_TABLE_BYTES, push_canonical};
use crate::accumulator::{Accumulator, Fold};
use crate::group_numbers::{GroupNumbers, LOOKAHEAD};
use crate::key_list::KeyList;
use crate::stage::{Aggregate, Operator};
use crate::task::buckets::NUMBER_BYTES;
use crate::task::context::Context;
use crate::task::element::Element;
use crate::task::flow::Flow;
use crate::task::groups::Groups;
use crate::task::position;
use crate::task::spool::Spool;
use crate::value::{Container, Items, Value};

const MIN_MERGED_BYTES: usize = 8 << 10;
/// The memory in use is checked after at most so many partial results.
const STEP_PARTIALS: usize = 1024;
const OVERFLOW_FILES: usize = 16;
/// The share of the memory in which one of those files is buffered.
const MEMORY_PER_OVERFLOW_BYTE: usize = 16 * OVERFLOW_FILES;

struct Merger {
    context: Arc<Context>,
    key_count: usize,
    /// By canonical key.
    groups: GroupNumbers,
    /// Each group's packed keys as they first came.
    keys: KeyList,
    accumulators: Accumulators<'static>,
    limit_bytes: usize,
    /// How often the partial results that are being merged have overflowed. Each time divides them in another way.
    depth: u64,
    overflow: Vec<Spool>,
    unmerged: Vec<u8>,
}

pub fn reduce(
    context: &Arc<Context>,
    keys: &'static [String],
    aggregates: &'static [Aggregate],
    mut buckets: Groups,
) -> Flow {
    let mut merger = Merger {
        context: context.clone(),
        key_count: keys.len(),
        groups: GroupNumbers::default(),
        keys: KeyList::default(),
        accumulators: Accumulators::new(aggregates),
        limit_bytes: (context.memory_bytes() / 2).min(MAX_TABLE_BYTES),
        depth: 0,
        overflow: Vec::new(),
        unmerged: Vec::new(),
    };
    let (mut waiting, mut ungiven) = (Vec::<(u64, Spool)>::new(), Range::default());
    // Without keys there is one row, even if there is no input.
    let mut owes_row = keys.is_empty();
    Flow::of_elements(move |_| {
        loop {
            if let Some(group) = ungiven.next() {
                merger.context.set_position(position::child(position::of_bytes(merger.groups.keys.get(group)), 0));
                let keys = keys.iter().zip(Items(merger.keys.get(group)));
                let row = finish_row(keys, aggregates, merger.accumulators.of_group(group));
                return Ok(Some(Element::Packed(row.map_err(|error| Fault::Usage(error.to_string()))?)));
            }
            match waiting.pop() {
                Some((depth, spool)) => merger.merge_spool(depth, spool)?,
                None if buckets.next_bucket()? => merger.merge_bucket(&buckets)?,
                None if owes_row => {
                    merger.merge_step(&mut Items(&Value::None.to_packed().repeat(merger.accumulators.folds.len())))?
                }
                None => return Ok(None),
            }
            let depth = merger.depth + 1;
            waiting.extend(merger.overflow.drain(..).filter(|spool| !spool.is_empty()).map(|spool| (depth, spool)));
            (ungiven, owes_row) = (0..merger.groups.count(), false);
        }
    })
}

impl Merger {
    fn restart(&mut self, depth: u64) {
        self.depth = depth;
        self.groups.clear();
        self.keys.clear();
        self.accumulators.clear();
    }

    fn merge_bucket(&mut self, bucket: &Groups) -> Result {
        self.restart(0);
        let mut last_value = Vec::new();
        let mut merge = |record: ShuffleRecord| {
            if record.sort.len() > NUMBER_BYTES && record.sort == last_value {
                return Ok(());
            }
            record.sort.clone_into(&mut last_value);
            self.add(record.payload)
        };
        while bucket.next_record(&mut merge)?.is_some() {}
        self.merge_added()
    }

    fn merge_spool(&mut self, depth: u64, mut spool: Spool) -> Result {
        self.restart(depth);
        spool.rewind()?;
        while let Some(partial) = spool.next()? {
            self.add(partial)?;
            self.context.task.progress();
        }
        self.merge_added()
    }

    /// Small records wait for others, since merging many partial results at once lets their cache misses overlap.
    fn add(&mut self, partials: &[u8]) -> Result {
        self.unmerged.extend_from_slice(partials);
        if self.unmerged.len() >= MIN_MERGED_BYTES { self.merge_added() } else { Ok(()) }
    }

    fn merge_added(&mut self) -> Result {
        let mut partials = std::mem::take(&mut self.unmerged);
        let mut values = Items(&partials);
        while !values.0.is_empty() {
            self.merge_step(&mut values)?;
        }
        partials.clear();
        self.unmerged = partials;
        Ok(())
    }

    fn merge_step(&mut self, values: &mut Items) -> Result {
        // Each partial result, with the length of its keys.
        let (mut partials, mut keys) = (Vec::with_capacity(STEP_PARTIALS), KeyList::default());
        while partials.len() < STEP_PARTIALS && !values.0.is_empty() {
            let start = values.0;
            keys.push_with(|out| push_canonical(values, self.key_count, out))?;
            let key_bytes = start.len() - values.0.len();
            (0..self.accumulators.folds.len()).for_each(|_| _ = values.value());
            partials.push((&start[..start.len() - values.0.len()], key_bytes));
        }
        let groups: Vec<_> = match self.overflow.is_empty() {
            true => self.groups.number_all(&keys).into_iter().map(Some).collect(),
            false => keys.iter().map(|key| self.groups.find(key)).collect(),
        };
        self.accumulators.resize(self.groups.count());
        for (index, (partial, key_bytes)) in partials.into_iter().enumerate() {
            if let Some(Some(ahead)) = groups.get(index + LOOKAHEAD) {
                prefetch(&self.accumulators.values, *ahead as usize * self.accumulators.folds.len());
            }
            match groups[index] {
                Some(group) => self.merge_into(group as usize, partial.split_at(key_bytes))?,
                None => {
                    let hash = position::child(position::of_bytes(keys.get(index)), self.depth);
                    self.overflow[hash as usize % OVERFLOW_FILES].push(partial)?;
                }
            }
        }
        if self.overflow.is_empty() && self.memory_bytes() > self.limit_bytes {
            let spool = || Spool::new(&self.context, self.context.memory_bytes() / MEMORY_PER_OVERFLOW_BYTE);
            self.overflow = std::iter::repeat_with(spool).take(OVERFLOW_FILES).collect();
        }
        Ok(())
    }

    #[inline]
    fn merge_into(&mut self, group: usize, (keys, accumulators): (&[u8], &[u8])) -> Result {
        if group == self.keys.len() {
            self.keys.push(keys);
        }
        let mut values = Items(accumulators);
        for index in 0..self.accumulators.folds.len() {
            let fold = Some(self.accumulators.folds[index].0).filter(|it| *it != Fold::Count).unwrap_or(Fold::Sum);
            self.accumulators.update(group, index, |it| match values.value() {
                Value::Int(number) if fold == Fold::Sum => it.add_integer(number),
                other => it.add(fold, other),
            })?;
        }
        Ok(())
    }

    fn memory_bytes(&self) -> usize {
        self.groups.memory_bytes(1) + self.keys.memory_bytes() + self.accumulators.memory_bytes()
    }
}

fn finish_row<'a>(
    keys: impl Iterator<Item = (&'a String, Value<'a>)>,
    aggregates: &[Aggregate],
    mut accumulators: &[Accumulator],
) -> Result<Vec<u8>, ColumnError> {
    let mut out = Vec::with_capacity(64);
    let row = Container::dict(&mut out);
    for (name, value) in keys {
        Value::Str(name.as_bytes()).pack(&mut out);
        value.pack(&mut out);
    }
    let mut next = || accumulators.split_off_first().expect("each fold has an accumulator");
    for Aggregate { name, operator, column } in aggregates {
        Value::Str(name.as_bytes()).pack(&mut out);
        match operator {
            Operator::Min | Operator::Max => next().pack(&mut out),
            Operator::Count | Operator::CountDistinct => {
                Value::Int(if let Accumulator::Int(count) = next() { *count } else { 0 }).pack(&mut out);
            }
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
