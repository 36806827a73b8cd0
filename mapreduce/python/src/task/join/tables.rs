//! Joins two tables without taking their batches apart.
//!
//! In a shuffle, both sides are divided into [buckets](crate::task::buckets). A reduce holds as much of a bucket's right
//! side as fits in memory, and passes over the left side once for each such portion. So a key may have any number of rows.

use std::sync::Arc;

use arrow_buffer::bit_util::{get_bit, set_bit};
use arrow_schema::SchemaRef;
use chunkmill_task::error::Result;
use chunkmill_task::raw::{self, MapSink};
use chunkmill_task::shuffle::ShuffleRecord;
use foldhash::HashSet;
use pyo3::Python;

use super::hash_join::{HeldRows, INDEX_BYTES_PER_ROW, Results, keys_of};
use super::small_side::{self, Loaded};
use super::{LEFT, RIGHT};
use crate::stage::{Join, Side};
use crate::table::batch::Rows;
use crate::task::buckets::Buckets;
use crate::task::context::Context;
use crate::task::flow::{Batches, Flow};
use crate::task::groups::Groups;
use crate::task::position;
use crate::task::spool::Spool;

/// A map divides so many bytes of rows at once, if it has the memory.
const MAX_DIVIDED_BYTES: usize = 16 << 20;
/// Arrow's offsets have 32 bits.
const MAX_HELD_BYTES: usize = 1 << 30;

/// The buildable schemas of a join's sides and of its result.
pub struct Schemas {
    pub left: SchemaRef,
    pub right: SchemaRef,
    pub joined: SchemaRef,
}

impl Schemas {
    pub fn of(&self, side: Side) -> &SchemaRef {
        if side == Side::Left { &self.left } else { &self.right }
    }
}

/// The join must not keep the small side's unmatched rows.
pub fn broadcast(
    context: &Context,
    (join, small, files): (&'static Join, Side, &[String]),
    schemas: Schemas,
    mut next: Batches,
) -> Result<Flow> {
    static LOADED: Loaded<HeldRows> = Loaded::new();
    let load = || HeldRows::new(join, small, small_side::table(context, files, schemas.of(small))?);
    let (held, mut results) = (LOADED.get_or_load(files, load)?, None::<Results>);
    Ok(Flow::of_batches(move |py| {
        loop {
            if let Some(rows) = results.as_mut().map_or(Ok(None), |it| it.next(join, &schemas.joined))? {
                return Ok(Some(rows.into()));
            }
            let Some(batch) = next(py)? else { return Ok(None) };
            let rows = Rows::from(batch).with_schema(schemas.of(small.other()))?;
            let matches = held.first_matches(join, &rows.batch)?;
            let is_matched = |row: usize| Some(matches[row].is_some());
            results = Some(Results::new(join, (small.other(), rows), (held.clone(), matches.clone()), is_matched));
        }
    }))
}

/// `side` says which side the batch that was given last belongs to.
pub fn map(
    py: Python,
    context: &Context,
    (join, schemas): (&Join, &Schemas),
    (mut next, side): (Batches, impl Fn() -> Side),
    sink: &mut MapSink,
) -> Result {
    let limit_bytes = MAX_DIVIDED_BYTES.min(raw::share_memory(sink) / 4);
    let (mut pieces, mut bytes, mut pieces_side) = (Vec::new(), 0, Side::Left);
    loop {
        let rows = next(py)?.map(|batch| Rows::from(batch).with_schema(schemas.of(side()))).transpose()?;
        if rows.is_none() || side() != pieces_side || bytes > limit_bytes {
            let all = Rows::concatenate(schemas.of(pieces_side), &std::mem::take(&mut pieces))?;
            context.in_engine(|| divide(join, pieces_side, &all, sink))?;
            (bytes, pieces_side) = (0, side());
        }
        let Some(rows) = rows else { return Ok(()) };
        bytes += rows.row_bytes().iter().sum::<usize>();
        pieces.push(rows);
    }
}

fn divide(join: &Join, side: Side, rows: &Rows, sink: &mut MapSink) -> Result {
    let buckets = Buckets::of(sink);
    let mut members = vec![Vec::new(); buckets.count()];
    let (keys, mut sent) = (keys_of(join, side, &rows.batch)?, HashSet::default());
    for (row, key) in keys.iter().enumerate() {
        let hash = match key {
            // One row shows that the key is there.
            _ if join.filters() && side == Side::Right && !sent.insert(key) => continue,
            [] if !join.keeps_unmatched(side) => continue,
            // Null keys are often many, so they are spread over all reduces.
            [] => rows.positions[row],
            _ => position::of_bytes(key),
        };
        members[buckets.of_hash(hash)].push(row as u32);
    }
    let mut payload = Vec::new();
    for (bucket, members) in members.into_iter().enumerate().filter(|(_, members)| !members.is_empty()) {
        payload.clear();
        rows.take(members)?.encode(&mut payload)?;
        buckets.emit(sink, bucket, &[if side == Side::Left { LEFT } else { RIGHT }], &payload)?;
    }
    Ok(())
}

pub fn reduce(context: &Arc<Context>, join: &'static Join, schemas: Schemas, buckets: Groups) -> Flow {
    let [lefts, rights] = [(); 2].map(|()| Spool::new(context, context.memory_bytes() / 8));
    let (context, limit_bytes) = (context.clone(), MAX_HELD_BYTES.min(context.memory_bytes() / 4));
    let mut joiner =
        BucketJoiner { join, schemas, buckets, lefts, rights, limit_bytes, pass: None, left_matched: Vec::new() };
    let mut results = None::<Results>;
    Flow::of_batches(move |_| {
        loop {
            context.task.progress();
            if let Some(rows) = results.as_mut().map_or(Ok(None), |it| it.next(join, &joiner.schemas.joined))? {
                return Ok(Some(rows.into()));
            }
            results = None;
            let Some(next) = joiner.next_results()? else { return Ok(None) };
            results = Some(next);
        }
    })
}

struct BucketJoiner {
    join: &'static Join,
    schemas: Schemas,
    buckets: Groups,
    /// The open bucket's encoded batches.
    lefts: Spool,
    rights: Spool,
    limit_bytes: usize,
    pass: Option<Pass>,
    /// Which of the bucket's left rows have matched in earlier passes. Each has a bit.
    left_matched: Vec<u8>,
}

/// One pass over a bucket's left side.
struct Pass {
    held: Arc<HeldRows>,
    right_matched: Vec<bool>,
    is_last: bool,
    left_rows: usize,
}

impl BucketJoiner {
    fn next_results(&mut self) -> Result<Option<Results>> {
        loop {
            let Some(pass) = &mut self.pass else {
                if self.rights.is_at_end() && !self.open_bucket()? {
                    return Ok(None);
                }
                self.pass = Some(self.start_pass()?);
                continue;
            };
            if let Some(encoded) = self.lefts.next()? {
                return pass.match_left(self.join, Rows::decode(encoded)?, &mut self.left_matched).map(Some);
            }
            if let Some(pass) = self.pass.take().filter(|_| self.join.keeps_unmatched(Side::Right)) {
                return pass.unmatched_right(self.join, &self.schemas).map(Some);
            }
        }
    }

    fn open_bucket(&mut self) -> Result<bool> {
        let Self { buckets, lefts, rights, .. } = self;
        if !buckets.next_bucket()? {
            return Ok(false);
        }
        lefts.clear();
        rights.clear();
        self.left_matched.clear();
        let mut keep = |record: ShuffleRecord| {
            if record.sort.last() == Some(&LEFT) { &mut *lefts } else { &mut *rights }.push(record.payload)
        };
        while buckets.next_record(&mut keep)?.is_some() {}
        rights.rewind().map(|()| true)
    }

    fn start_pass(&mut self) -> Result<Pass> {
        let (mut pieces, mut bytes) = (Vec::new(), 0);
        while bytes < self.limit_bytes
            && let Some(encoded) = self.rights.next()?
        {
            let rows = Rows::decode(encoded)?;
            bytes += encoded.len() + INDEX_BYTES_PER_ROW * rows.len();
            pieces.push(rows);
        }
        let rows = Rows::concatenate(&self.schemas.right, &pieces)?;
        drop(pieces);
        self.lefts.rewind()?;
        Ok(Pass {
            right_matched: vec![false; rows.len()],
            held: HeldRows::new(self.join, Side::Right, rows)?.into(),
            is_last: self.rights.is_at_end(),
            left_rows: 0,
        })
    }
}

impl Pass {
    fn match_left(&mut self, join: &Join, rows: Rows, matched: &mut Vec<u8>) -> Result<Results> {
        let (matches, start) = (self.held.first_matches(join, &rows.batch)?, self.left_rows);
        self.left_rows += rows.len();
        matched.resize(matched.len().max(self.left_rows.div_ceil(8)), 0);
        for row in (0..rows.len()).filter(|row| matches[*row].is_some()) {
            set_bit(matched, start + row);
        }
        if join.keeps_unmatched(Side::Right) {
            self.held.mark(&matches, &mut self.right_matched);
        }
        let is_matched = |row| self.is_last.then(|| get_bit(matched, start + row));
        Ok(Results::new(join, (Side::Left, rows), (self.held.clone(), matches), is_matched))
    }

    fn unmatched_right(self, join: &Join, schemas: &Schemas) -> Result<Results> {
        let unmatched = (0..).zip(self.right_matched).filter(|(_, is_matched)| !is_matched).map(|(row, _)| row);
        let rows = self.held.rows().take(unmatched.collect())?;
        let (no_left, matches) = (Rows::concatenate(&schemas.left, &[])?, vec![None; rows.len()]);
        let held = HeldRows::new(join, Side::Left, no_left)?.into();
        Ok(Results::new(join, (Side::Right, rows), (held, matches), |_| Some(false)))
    }
}
