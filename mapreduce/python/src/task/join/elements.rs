//! Joins elements one at a time. In a shuffle, a key's right side is kept while its left side streams by.

use std::sync::Arc;

use arrow_schema::SchemaRef;
use chunkmill_task::error::Result;
use chunkmill_task::raw::MapSink;
use foldhash::HashMap;
use pyo3::Python;
use smallvec::SmallVec;

use super::small_side::{self, Loaded};
use super::{LEFT, RIGHT, joined_position};
use crate::part_file::Contents;
use crate::stage::{Join, Side};
use crate::table::rows::pack_rows;
use crate::task::combine::emit;
use crate::task::context::Context;
use crate::task::element::{Element, Selector};
use crate::task::flow::{Elements, Flow};
use crate::task::groups::Groups;
use crate::task::spool::Spool;
use crate::value::Value;
use crate::value::key::{self, Containers};
use crate::value::objects::Purpose;

/// Starts the key of an element that matches nothing. No canonical key starts so.
const UNMATCHED: u8 = 0xf0;

/// Takes the keys of one side's elements, and packs them.
struct SideReader {
    selector: Selector<'static>,
    merges_rows: bool,
    buffer: Vec<u8>,
    key: Vec<u8>,
    packed: Vec<u8>,
}

impl SideReader {
    fn new(py: Python, join: &'static Join, side: Side) -> Result<Self> {
        let (buffer, key, packed) = Default::default();
        Ok(Self {
            selector: Selector::new(py, &join.side(side).key)?,
            merges_rows: join.merges_rows(),
            buffer,
            key,
            packed,
        })
    }

    /// Returns false if the key has a null, and so matches nothing.
    fn read(&mut self, py: Python, element: &Element) -> Result<bool> {
        self.packed.clear();
        match self.merges_rows {
            true => element.pack_row(py, &mut self.packed)?,
            false => element.pack(py, Purpose::Exact, &mut self.packed)?,
        }
        self.key.clear();
        self.selector.select(py, element)?.write_key(py, Containers::Refused, &mut self.buffer, &mut self.key)?;
        let has_null = match self.selector {
            _ if !self.merges_rows => false,
            Selector::Columns(_) if let Value::Tuple(mut values) = Value::of(&self.buffer) => {
                values.any(|value| matches!(value, Value::None))
            }
            _ => key::is_none(&self.key),
        };
        key::shorten(&mut self.key);
        Ok(!has_null)
    }
}

/// The small side's positions and packed elements by key.
type SmallSide = HashMap<SmallVec<[u8; 16]>, SmallVec<[(u64, Box<[u8]>); 1]>>;

fn small_side(
    py: Python,
    context: &Context,
    mut reader: SideReader,
    (files, schema): (&[String], Option<&SchemaRef>),
) -> Result<SmallSide> {
    let mut side = SmallSide::default();
    let mut add = |position, packed| -> Result {
        let element = Element::Packed(packed);
        if reader.read(py, &element).map_err(|error| element.blame(py, error))? {
            side.entry(reader.key[..].into()).or_default().push((position, reader.packed[..].into()));
        }
        Ok(())
    };
    let mut add_contents = |contents: Contents| match contents {
        Contents::Element { position, packed } => add(position, packed.to_vec()),
        Contents::Batch(rows) => {
            pack_rows(&rows.batch)?.into_iter().zip(rows.positions).try_for_each(|(row, at)| add(at, row))
        }
    };
    match schema {
        Some(schema) => add_contents(Contents::Batch(small_side::table(context, files, schema)?))?,
        None => small_side::for_each_frame(context, files, add_contents)?,
    }
    Ok(side)
}

/// The join must not keep the small side's unmatched elements. `schema` is that side's, in a join of tables.
pub fn broadcast(
    py: Python,
    context: &Arc<Context>,
    (join, small, files): (&'static Join, Side, &[String]),
    schema: Option<&SchemaRef>,
    mut next: Elements,
) -> Result<Flow> {
    static LOADED: Loaded<SmallSide> = Loaded::new();
    let load = || small_side(py, context, SideReader::new(py, join, small)?, (files, schema));
    let (table, large) = (LOADED.get_or_load(files, load)?, small.other());
    let (context, mut reader, mut position, mut unjoined) =
        (context.clone(), SideReader::new(py, join, large)?, 0, 0..0);
    Ok(Flow::of_elements(move |py| {
        loop {
            let combine = |own: (u64, &[u8]), other: Option<(u64, &[u8])>| {
                let (left, right) = if large == Side::Left { (Some(own), other) } else { (other, Some(own)) };
                context.set_position(joined_position(left.map(|it| it.0), right.map(|it| it.0)));
                join.combine(left.map(|it| it.1), right.map(|it| it.1)).map(|packed| Some(Element::Packed(packed)))
            };
            if let Some(index) = unjoined.next() {
                let (other_position, other) = &table[&reader.key[..]][index];
                return combine((position, &reader.packed), Some((*other_position, other)));
            }
            let Some(element) = next(py)? else { return Ok(None) };
            let has_key = reader.read(py, &element).map_err(|error| element.blame(py, error))?;
            position = context.position();
            match table.get(&reader.key[..]).filter(|_| has_key).map(SmallVec::len) {
                found if join.filters() && found.is_none() == join.keeps_unmatched(large) => return Ok(Some(element)),
                _ if join.filters() => {}
                None if join.keeps_unmatched(large) => return combine((position, &reader.packed), None),
                found => unjoined = 0..found.unwrap_or(0),
            }
        }
    }))
}

/// `side` says which side the element that was given last belongs to.
pub fn map(
    py: Python,
    context: &Arc<Context>,
    join: &'static Join,
    (flow, side): (Flow, impl Fn() -> Side),
    sink: &mut MapSink,
) -> Result {
    let (mut left, mut right) = (SideReader::new(py, join, Side::Left)?, SideReader::new(py, join, Side::Right)?);
    flow.for_each(py, context, |element| {
        let side = side();
        let (reader, mark) = if side == Side::Left { (&mut left, LEFT) } else { (&mut right, RIGHT) };
        if !reader.read(py, element)? {
            if !join.keeps_unmatched(side) {
                return Ok(());
            }
            // Null keys are often many, so they are spread over all reduces.
            reader.key = [&[UNMATCHED, mark][..], &context.position().to_be_bytes()].concat();
        }
        let group_len = reader.key.len();
        reader.key.push(mark);
        if side == Side::Right && join.filters() {
            reader.packed.clear();
        }
        reader.packed.extend_from_slice(&context.position().to_le_bytes());
        emit(sink, &reader.key, group_len, &reader.packed)
    })
}

/// What the elements of the right side are being read for.
enum Pass {
    None,
    Joining(Vec<u8>),
    Unmatched,
}

pub fn reduce(context: &Arc<Context>, join: &'static Join, mut groups: Groups) -> Flow {
    let (mut rights, mut pass, mut has_left) = (Spool::new(context, context.memory_bytes() / 4), Pass::None, false);
    let context = context.clone();
    Flow::of_elements(move |_| {
        let (position, result) = loop {
            if !matches!(pass, Pass::None) {
                context.task.progress();
                match (rights.next()?, &pass) {
                    (Some(right), Pass::Joining(left)) => break result_of(join, Some(left), Some(right))?,
                    (Some(right), _) => break result_of(join, None, Some(right))?,
                    (None, _) => pass = Pass::None,
                }
            }
            let record = groups.next_record(|record| match record.sort.last() {
                Some(&LEFT) => Ok(Some(record.payload.to_vec())),
                _ if join.filters() && !rights.is_empty() => Ok(None),
                _ => rights.push(record.payload).map(|()| None),
            })?;
            match record {
                Some(None) => {}
                Some(Some(left)) => {
                    has_left = true;
                    match (rights.is_empty(), join.keeps_unmatched(Side::Left)) {
                        (true, true) => break result_of(join, Some(&left), None)?,
                        (false, false) if join.filters() => break result_of(join, Some(&left), None)?,
                        (false, _) if !join.filters() => pass = rights.rewind().map(|()| Pass::Joining(left))?,
                        _ => {}
                    }
                }
                None if !std::mem::replace(&mut has_left, true) && join.keeps_unmatched(Side::Right) => {
                    pass = rights.rewind().map(|()| Pass::Unmatched)?;
                }
                None if groups.next_group()? => {
                    rights.clear();
                    has_left = false;
                }
                None => return Ok(None),
            }
        };
        context.set_position(position);
        Ok(Some(Element::Packed(result)))
    })
}

/// The position and the packed result for two payloads, each of which is a packed element and its position.
fn result_of(join: &Join, left: Option<&[u8]>, right: Option<&[u8]>) -> Result<(u64, Vec<u8>)> {
    let position = |payload: Option<&[u8]>| payload?.last_chunk().copied().map(u64::from_le_bytes);
    let own = position(left).filter(|_| join.filters());
    Ok((own.unwrap_or_else(|| joined_position(position(left), position(right))), join.combine(left, right)?))
}
