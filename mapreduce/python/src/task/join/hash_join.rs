//! Joins batches of one side with rows of the other that are held in memory. It does no I/O.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use arrow_schema::SchemaRef;
use arrow_select::take::take;
use arrow_select::zip::zip;
use chunkmill_parquet::internal::conform;
use chunkmill_task::error::Result;

use super::joined_position;
use crate::group_numbers::GroupNumbers;
use crate::join_rows::is_shared_key;
use crate::key_list::KeyList;
use crate::stage::{Join, JoinKind, Side};
use crate::table::batch::Rows;
use crate::table::rows::BatchColumn;
use crate::task::element::unfit_key;
use crate::task::flow::{BATCH_BYTES, BATCH_ROWS};
use crate::value::key::{self, Containers};
use crate::value::{Items, Value};

/// About what [`HeldRows`] takes for each row beside the row itself.
pub const INDEX_BYTES_PER_ROW: usize = 96;

/// The canonical form of each row's key. It is empty if the key has a null, and so matches nothing.
pub fn keys_of(join: &Join, side: Side, batch: &RecordBatch) -> Result<KeyList> {
    let names = join.side(side).key.columns().unwrap_or_default();
    let columns = names.iter().map(|name| BatchColumn::named(batch, name)).collect::<Result<Vec<_>, _>>()?;
    let integers = if let [only] = &columns[..] { only.integers() } else { None };
    let (mut keys, mut packed, mut canonical) = (KeyList::default(), Vec::new(), Vec::new());
    for row in 0..batch.num_rows() {
        canonical.clear();
        let mut write = |value| key::write(value, Containers::Refused, &mut canonical).map_err(unfit_key);
        if let Some(integers) = &integers {
            write(Value::Int(integers[row]))?;
        } else {
            packed.clear();
            columns.iter().for_each(|column| column.pack(row, &mut packed));
            if Items(&packed).all(|value| !matches!(value, Value::None)) {
                Items(&packed).try_for_each(write)?;
                canonical.extend(columns.is_empty().then_some(0));
            }
        }
        key::shorten(&mut canonical);
        keys.push(&canonical);
    }
    Ok(keys)
}

/// Rows of one side, by their keys.
pub struct HeldRows {
    side: Side,
    rows: Rows,
    row_bytes: Vec<usize>,
    keys: GroupNumbers,
    /// The first row of each key, and for each row the next that has its key.
    first: Vec<Option<u32>>,
    next: Vec<Option<u32>>,
}

impl HeldRows {
    pub fn new(join: &Join, side: Side, rows: Rows) -> Result<Self> {
        let mut keys = GroupNumbers::default();
        let numbers = keys.number_all(&keys_of(join, side, &rows.batch)?);
        let (mut first, mut next) = (vec![None; keys.count()], vec![None; rows.len()]);
        for (row, number) in numbers.into_iter().enumerate().rev() {
            next[row] = first[number as usize].replace(row as u32);
        }
        Ok(Self { side, row_bytes: rows.row_bytes(), rows, keys, first, next })
    }

    pub fn rows(&self) -> &Rows {
        &self.rows
    }

    /// For each row of the other side, the first of these that matches it.
    pub fn first_matches(&self, join: &Join, other: &RecordBatch) -> Result<Vec<Option<u32>>> {
        let first = |key: &[u8]| self.first[self.keys.find(key).filter(|_| !key.is_empty())? as usize];
        Ok(keys_of(join, self.side.other(), other)?.iter().map(first).collect())
    }

    /// Marks all rows that have the keys of these.
    pub fn mark(&self, first_matches: &[Option<u32>], is_matched: &mut [bool]) {
        for mut row in first_matches.iter().copied() {
            while let Some(unmarked) = row.map(|it| it as usize).filter(|it| !is_matched[*it]) {
                (is_matched[unmarked], row) = (true, self.next[unmarked]);
            }
        }
    }
}

/// The results for one batch of a side, in its order. Each row gives one for each match, or maybe one alone.
pub struct Results {
    side: Side,
    rows: Rows,
    row_bytes: Vec<usize>,
    held: Arc<HeldRows>,
    /// For each row, the next match that it has not been joined with.
    matches: Vec<Option<u32>>,
    stands_alone: Vec<bool>,
    row: usize,
}

impl Results {
    /// `is_matched` says of each row whether any row of the other side matches it, once that is known.
    pub fn new(
        join: &Join,
        (side, rows): (Side, Rows),
        (held, mut matches): (Arc<HeldRows>, Vec<Option<u32>>),
        is_matched: impl Fn(usize) -> Option<bool>,
    ) -> Self {
        let is_kept = |is_matched| if is_matched { join.how == JoinKind::Semi } else { join.keeps_unmatched(side) };
        let stands_alone = (0..rows.len()).map(|row| is_matched(row).is_some_and(is_kept)).collect();
        if join.filters() {
            matches.fill(None);
        }
        Self { side, row_bytes: rows.row_bytes(), rows, held, matches, stands_alone, row: 0 }
    }

    /// `schema` is that of the join's rows.
    pub fn next(&mut self, join: &Join, schema: &SchemaRef) -> Result<Option<Rows>> {
        let (mut own, mut others, mut bytes) = (Vec::new(), Vec::new(), 0);
        while self.row < self.rows.len() && own.len() < BATCH_ROWS && bytes < BATCH_BYTES {
            let (row, other) = (self.row, self.matches[self.row]);
            self.matches[row] = other.and_then(|other| self.held.next[other as usize]);
            self.row += usize::from(self.matches[row].is_none());
            if other.is_some() || self.stands_alone[row] {
                own.push(row as u32);
                others.push(other);
                bytes += self.row_bytes[row] + other.map_or(0, |other| self.held.row_bytes[other as usize]);
            }
        }
        if own.is_empty() {
            return Ok(None);
        }
        if join.filters() {
            return self.rows.take(own).map(Some);
        }
        let (own, others) = (Chosen(&self.rows, own.into()), Chosen(&self.held.rows, others.into()));
        if self.side == Side::Left { merge(join, schema, own, others) } else { merge(join, schema, others, own) }
            .map(Some)
    }
}

/// Rows of one side by their indexes. A null stands for an absent row.
struct Chosen<'a>(&'a Rows, UInt32Array);

impl Chosen<'_> {
    fn column(&self, index: usize) -> Result<ArrayRef> {
        let Self(rows, indexes) = self;
        Ok(match indexes.null_count() == indexes.len() {
            true => new_null_array(rows.batch.column(index).data_type(), indexes.len()),
            false => take(rows.batch.column(index), indexes, None)?,
        })
    }

    fn positions(&self) -> impl Iterator<Item = Option<u64>> {
        self.1.iter().map(|row| row.map(|row| self.0.positions[row as usize]))
    }
}

fn merge(join: &Join, schema: &SchemaRef, left: Chosen, right: Chosen) -> Result<Rows> {
    let (mut columns, right_schema) = (Vec::new(), right.0.batch.schema_ref());
    for (index, field) in schema.fields().iter().enumerate().take(left.0.batch.num_columns()) {
        let mut column = conform(&left.column(index)?, field)?;
        if let Some(has_left) = left.1.nulls().filter(|_| is_shared_key(join, field.name().as_bytes())) {
            let from_right = conform(&right.column(right_schema.index_of(field.name())?)?, field)?;
            column = zip(&BooleanArray::new(has_left.inner().clone(), None), &column, &from_right)?;
        }
        columns.push(column);
    }
    for (index, field) in right_schema.fields().iter().enumerate() {
        if !is_shared_key(join, field.name().as_bytes()) {
            columns.push(right.column(index)?);
        }
    }
    let positions = left.positions().zip(right.positions()).map(|(left, right)| joined_position(left, right));
    Ok(Rows { batch: RecordBatch::try_new(schema.clone(), columns)?, positions: positions.collect() })
}
