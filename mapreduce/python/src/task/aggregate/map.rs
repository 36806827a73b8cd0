//! Folds a map's rows by group, and sends the partial results whenever its memory is full.
//!
//! Keys are told apart by their packed bytes, which costs less than their canonical form. Equal keys of different types,
//! such as `1` and `1.0`, thus meet only in the reduce.
//!
//! A table that fills without combining much only costs cache misses. The map then goes on with one that fits in the
//! processor's cache, which still combines frequent keys and runs of one key.

use std::sync::Arc;

use arrow_array::RecordBatch;
use chunkmill_parquet::internal::Scalar;
use chunkmill_task::error::Result;
use chunkmill_task::raw::{self, MapSink, huge_vec, prefetch};
use chunkmill_task::table::ColumnError;
use foldhash::HashSet;
use pyo3::Python;

use super::{Accumulators, Input, MAX_TABLE_BYTES, push_canonical};
use crate::accumulator::{Accumulator, Fold};
use crate::group_numbers::{GroupNumbers, LOOKAHEAD};
use crate::key_list::KeyList;
use crate::stage::Aggregate;
use crate::table::rows::BatchColumn;
use crate::task::buckets::{BucketBlocks, Buckets};
use crate::task::context::Context;
use crate::task::element::{Element, unfit_key};
use crate::task::flow::Flow;
use crate::task::position;
use crate::value::key::{self, Containers};
use crate::value::objects::Purpose;
use crate::value::{Items, Value};

/// The memory in use is checked after at most so many rows.
const STEP_ROWS: usize = 4096;
const MAX_UNSENT_BYTES: usize = 16 << 20;
const SMALL_TABLE_BYTES: usize = 512 << 10;
/// A full table must have had so many rows for every hundred groups to keep its size.
const MIN_ROWS_PER_100_GROUPS: usize = 125;
const BYTES_PER_DISTINCT_VALUE: usize = 96;

struct GroupTable<'a> {
    keys: &'a [String],
    groups: GroupNumbers,
    accumulators: Accumulators<'a>,
    /// The values of `count_distinct` in their canonical form, each after its group and the index of its accumulator.
    distinct: HashSet<(u32, u32, Box<[u8]>)>,
    distinct_bytes: usize,
    limit_bytes: usize,
    /// How many have been folded since the table was empty.
    rows: usize,
    canonical: Vec<u8>,
    unsent: BucketBlocks,
}

pub fn map(
    py: Python,
    context: &Arc<Context>,
    (keys, aggregates): (&[String], &[Aggregate]),
    flow: Flow,
    sink: &mut MapSink,
) -> Result {
    // Three quarters of the memory, since each group that fits is sent only once.
    let limit_bytes = (raw::share_memory(sink) + raw::share_memory(sink)).min(MAX_TABLE_BYTES);
    let (groups, distinct, canonical) = Default::default();
    let accumulators = Accumulators::new(aggregates);
    let unsent = BucketBlocks::new(Buckets::of(sink), MAX_UNSENT_BYTES.min(limit_bytes / 32));
    let mut table =
        GroupTable { keys, groups, accumulators, distinct, distinct_bytes: 0, limit_bytes, rows: 0, canonical, unsent };
    match flow {
        Flow::Batches(mut next) => {
            while let Some(batch) = next(py)? {
                for start in (0..batch.rows.num_rows()).step_by(STEP_ROWS) {
                    table.add_batch(&batch.rows.slice(start, STEP_ROWS.min(batch.rows.num_rows() - start)))?;
                    table.drain_if_full(context, sink, STEP_ROWS)?;
                }
            }
        }
        rows => rows
            .for_each(py, context, |row| table.add_row(py, row).and_then(|()| table.drain_if_full(context, sink, 1)))?,
    }
    context.in_engine(|| table.drain(sink).and_then(|()| table.unsent.flush(sink)))
}

impl GroupTable<'_> {
    fn drain_if_full(&mut self, context: &Context, sink: &mut MapSink, more: usize) -> Result {
        let bytes = self.groups.memory_bytes(more) + self.accumulators.memory_bytes() + self.distinct_bytes;
        if bytes <= self.limit_bytes {
            return Ok(());
        }
        let combines = 100 * self.rows >= MIN_ROWS_PER_100_GROUPS * self.groups.count();
        context.in_engine(|| self.drain(sink))?;
        if !combines && self.limit_bytes > SMALL_TABLE_BYTES {
            self.switch_to_small_table();
        }
        Ok(())
    }

    /// The table must be empty.
    fn switch_to_small_table(&mut self) {
        self.groups = GroupNumbers::default();
        self.accumulators.values = Vec::new();
        self.limit_bytes = SMALL_TABLE_BYTES;
    }

    fn add_accumulators(&mut self) {
        let (values, most) = (&mut self.accumulators.values, self.limit_bytes / size_of::<Accumulator>());
        if values.len() > STEP_ROWS && values.capacity() < most {
            // Only the pages that are used take memory.
            let mut moved = huge_vec(most + STEP_ROWS * self.accumulators.folds.len());
            moved.append(values);
            *values = moved;
        }
        self.accumulators.resize(self.groups.count());
    }

    fn note_distinct(&mut self, group: u32, index: usize, value: Value) -> Result {
        if !matches!(value, Value::None) {
            self.canonical.clear();
            key::write(value, Containers::Allowed, &mut self.canonical).map_err(unfit_key)?;
            key::shorten(&mut self.canonical);
            if self.distinct.insert((group, index as u32, self.canonical[..].into())) {
                self.distinct_bytes += BYTES_PER_DISTINCT_VALUE + self.canonical.len();
            }
        }
        Ok(())
    }

    fn add_row(&mut self, py: Python, row: &Element) -> Result {
        self.rows += 1;
        let mut packed = Vec::new();
        let read =
            |name: &str, purpose, out: &mut Vec<u8>| -> Result { Ok(row.column(py, name)?.pack(py, purpose, out)?) };
        self.keys.iter().try_for_each(|name| read(name, Purpose::Key, &mut packed))?;
        let (known, group) = (self.groups.count(), self.groups.number(&packed));
        if group as usize == known {
            // This refuses an unfit key while its row can still be named.
            self.canonical.clear();
            push_canonical(&mut Items(&packed), self.keys.len(), &mut self.canonical)?;
            self.add_accumulators();
        }
        for index in 0..self.accumulators.folds.len() {
            let (fold, input) = self.accumulators.folds[index];
            packed.clear();
            match input {
                Input::Rows => Value::Int(1).pack(&mut packed),
                Input::Column(name) if fold == Fold::Count => read(name, Purpose::Exact, &mut packed)?,
                Input::Column(name) | Input::DistinctValues(name) => read(name, Purpose::Key, &mut packed)?,
            }
            match input {
                Input::DistinctValues(_) => self.note_distinct(group, index, Value::of(&packed))?,
                _ => self.accumulators.update(group as usize, index, |it| it.add(fold, Value::of(&packed)))?,
            }
        }
        Ok(())
    }

    /// Finds all groups first, and then folds one column at a time, so that the cache misses of many rows overlap.
    fn add_batch(&mut self, rows: &RecordBatch) -> Result {
        self.rows += rows.num_rows();
        let columns = self.keys.iter().map(|name| BatchColumn::named(rows, name)).collect::<Result<Vec<_>, _>>()?;
        let groups = match &columns[..] {
            [only] if let Some(keys) = only.integers() => self.groups.number_integers(&keys),
            _ => {
                let mut keys = KeyList::default();
                for row in 0..rows.num_rows() {
                    keys.push_with(|out| columns.iter().for_each(|column| column.pack(row, out)));
                }
                self.groups.number_all(&keys)
            }
        };
        self.add_accumulators();
        let mut packed = Vec::new();
        for index in 0..self.accumulators.folds.len() {
            match self.accumulators.folds[index] {
                (_, Input::Rows) => self.fold_all(&groups, index, |it, _| it.add_integer(1))?,
                (fold, Input::Column(name)) => {
                    self.fold_column(&groups, index, fold, &BatchColumn::named(rows, name)?)?
                }
                (_, Input::DistinctValues(name)) => {
                    let column = BatchColumn::named(rows, name)?;
                    for (row, group) in groups.iter().enumerate() {
                        packed.clear();
                        column.pack(row, &mut packed);
                        self.note_distinct(*group, index, Value::of(&packed))?;
                    }
                }
            }
        }
        Ok(())
    }

    fn fold_column(&mut self, groups: &[u32], index: usize, fold: Fold, column: &BatchColumn) -> Result {
        if let Some(numbers) = column.integers() {
            return match fold {
                Fold::Count => self.fold_all(groups, index, |it, _| it.add_integer(1)),
                Fold::Sum => self.fold_all(groups, index, |it, row| it.add_integer(numbers[row])),
                Fold::Extreme(_) => self.fold_all(groups, index, |it, row| it.add(fold, Value::Int(numbers[row]))),
            };
        }
        let (is_number, mut packed) = (column.data_type().is_numeric(), Vec::new());
        self.fold_all(groups, index, |it, row| match column.cells.scalar(row) {
            Some(Scalar::Int(number)) if is_number && let Ok(number) = number.try_into() => {
                it.add(fold, Value::Int(number))
            }
            Some(Scalar::Float(number)) => it.add(fold, Value::Float(number)),
            Some(Scalar::Decimal(digits, scale)) if fold == Fold::Sum => it.add_decimal(digits, scale),
            _ => {
                packed.clear();
                column.pack(row, &mut packed);
                it.add(fold, Value::of(&packed))
            }
        })
    }

    /// Calls `add` with each row's accumulator of this index, and the row.
    #[inline]
    fn fold_all(
        &mut self,
        groups: &[u32],
        index: usize,
        mut add: impl FnMut(&mut Accumulator, usize) -> Result<(), ColumnError>,
    ) -> Result {
        let accumulators = &mut self.accumulators;
        for (row, group) in groups.iter().enumerate() {
            if let Some(ahead) = groups.get(row + LOOKAHEAD) {
                prefetch(&accumulators.values, *ahead as usize * accumulators.folds.len() + index);
            }
            accumulators.update(*group as usize, index, |it| add(it, row))?;
        }
        Ok(())
    }

    fn drain(&mut self, sink: &mut MapSink) -> Result {
        let (buckets, mut keys) = (Buckets::of(sink), KeyList::default());
        for start in (0..self.groups.count()).step_by(STEP_ROWS) {
            // Bytes that have only just been written are slow to read, so the keys are hashed in a loop of their own.
            keys.clear();
            for group in start..self.groups.count().min(start + STEP_ROWS) {
                keys.push_with(|out| push_canonical(&mut Items(self.groups.keys.get(group)), self.keys.len(), out))?;
            }
            for (group, key) in (start..).zip(keys.iter()) {
                self.unsent.push(sink, buckets.of_hash(position::of_bytes(key)), |block| {
                    block.extend_from_slice(self.groups.keys.get(group));
                    self.accumulators.of_group(group).iter().for_each(|accumulator| accumulator.pack(block));
                })?;
            }
        }
        // Equal keys of different types give records that sort alike, and their order must not be left to chance.
        let mut distinct = Vec::from_iter(std::mem::take(&mut self.distinct));
        distinct.sort_unstable_by_key(|(group, ..)| *group);
        for (group, index, value) in distinct {
            let mut partial = self.groups.keys.get(group as usize).to_vec();
            for other in 0..self.accumulators.folds.len() as u32 {
                if other == index { Value::Int(1) } else { Value::None }.pack(&mut partial);
            }
            self.canonical.clear();
            push_canonical(&mut Items(&partial), self.keys.len(), &mut self.canonical)?;
            let bucket = buckets.of_hash(position::of_bytes(&self.canonical));
            buckets.emit(sink, bucket, &[&self.canonical[..], &index.to_be_bytes(), &value].concat(), &partial)?;
        }
        self.groups.clear();
        self.accumulators.clear();
        (self.distinct_bytes, self.rows) = (0, 0);
        Ok(())
    }
}
