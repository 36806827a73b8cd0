//! Joins: against a small side that every map holds, or by merging both sides in the reduces.

use std::sync::{Arc, Mutex};

use chunkmill_task::error::Result;
use chunkmill_task::formats::Frame;
use chunkmill_task::protocol::Fault;
use chunkmill_task::raw;
use foldhash::HashMap;
use pyo3::Python;
use smallvec::SmallVec;

use super::context::Context;
use super::element::{Element, Selector};
use super::flow::{Elements, Flow};
use super::groups::Groups;
use super::position;
use super::spool::Spool;
use crate::part_file;
use crate::stage::{Join, Side};
use crate::value::Value;
use crate::value::key::{self, Containers};
use crate::value::objects::Purpose;

/// Ends a shuffled record's sort bytes. The right side comes first, and is kept while the left streams by.
pub const RIGHT: u8 = 0;
pub const LEFT: u8 = 1;

/// Takes the keys of one side's elements, and packs them.
pub struct SideReader {
    selector: Selector<'static>,
    merges_rows: bool,
    buffer: Vec<u8>,
    pub key: Vec<u8>,
    pub packed: Vec<u8>,
}

impl SideReader {
    pub fn new(py: Python, join: &'static Join, side: Side) -> Result<Self> {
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
    pub fn read(&mut self, py: Python, element: &Element) -> Result<bool> {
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

/// The small side's packed elements by key.
type SmallSide = HashMap<SmallVec<[u8; 16]>, SmallVec<[Box<[u8]>; 1]>>;

/// A process serves one job, so it reads each small side once.
fn small_side(py: Python, context: &Context, mut reader: SideReader, files: &[String]) -> Result<Arc<SmallSide>> {
    static LOADED: Mutex<Vec<(String, Arc<SmallSide>)>> = Mutex::new(Vec::new());
    let name = files.first().cloned().unwrap_or_default();
    if let Some((_, side)) = LOADED.lock().expect("not poisoned").iter().find(|(first, _)| *first == name) {
        return Ok(side.clone());
    }
    let mut side = SmallSide::default();
    for file in files {
        let bytes = std::fs::read(context.task.side_file(file))
            .map_err(|cause| Fault::io(format!("cannot read {file}"), &cause))?;
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let length = match part_file::next_frame(rest) {
                Frame::Skip(length) => length,
                Frame::Record { body, length } => {
                    let element = Element::Packed(part_file::element_in(&rest[body])?.1.to_vec());
                    if reader.read(py, &element).map_err(|error| element.blame(py, error))? {
                        side.entry(reader.key[..].into()).or_default().push(reader.packed[..].into());
                    }
                    length
                }
                _ => return Err(format!("{file} is cut short").into()),
            };
            rest = &rest[length..];
        }
        context.task.progress();
    }
    let side = Arc::new(side);
    LOADED.lock().expect("not poisoned").push((name, side.clone()));
    Ok(side)
}

/// The join must not keep the small side's unmatched elements.
pub fn broadcast(
    py: Python,
    context: &Arc<Context>,
    (join, small, files): (&'static Join, Side, &[String]),
    mut next: Elements,
) -> Result<Flow> {
    let large = if small == Side::Right { Side::Left } else { Side::Right };
    let (table, mut reader) =
        (small_side(py, context, SideReader::new(py, join, small)?, files)?, SideReader::new(py, join, large)?);
    let (context, mut parent, mut unjoined) = (context.clone(), 0, 0..0);
    Ok(Flow::of_elements(move |py| {
        loop {
            let combine = |own: &[u8], other: Option<&[u8]>| {
                let (left, right) = if large == Side::Left { (Some(own), other) } else { (other, Some(own)) };
                join.combine(left, right).map(|packed| Some(Element::Packed(packed)))
            };
            if let Some(index) = unjoined.next() {
                context.set_position(position::child(parent, index as u64));
                return combine(&reader.packed, Some(&table[&reader.key[..]][index]));
            }
            let Some(element) = next(py)? else { return Ok(None) };
            let has_key = reader.read(py, &element).map_err(|error| element.blame(py, error))?;
            match table.get(&reader.key[..]).filter(|_| has_key).map(SmallVec::len) {
                None if join.keeps_unmatched(large) => return combine(&reader.packed, None),
                Some(_) if join.filters() && !join.keeps_unmatched(large) => return Ok(Some(element)),
                Some(matches) if !join.filters() => (parent, unjoined) = (context.position(), 0..matches),
                _ => {}
            }
        }
    }))
}

/// What the elements of the right side are being read for.
enum Pass {
    None,
    Joining(Vec<u8>),
    Unmatched,
}

pub fn merge(context: &Arc<Context>, join: &'static Join, mut groups: Groups) -> Flow {
    let scratch = raw::task_spec(&context.task).scratch.clone();
    let (mut rights, mut pass, mut has_left) = (Spool::new(scratch, context.memory_bytes() / 4), Pass::None, false);
    let on_disk = |cause| Fault::io("cannot keep a key's rows in the scratch folder", &cause);
    let context = context.clone();
    Flow::of_elements(move |_| {
        let result = loop {
            if !matches!(pass, Pass::None) {
                context.task.progress();
                match (rights.next().map_err(on_disk)?, &pass) {
                    (Some(right), Pass::Joining(left)) => break join.combine(Some(left), Some(right))?,
                    (Some(right), _) => break join.combine(None, Some(right))?,
                    (None, _) => pass = Pass::None,
                }
            }
            let record = groups.next_record(|record| match record.sort.last() {
                Some(&LEFT) => Ok(Some(record.payload.to_vec())),
                _ if join.filters() && !rights.is_empty() => Ok(None),
                _ => Ok(rights.push(record.payload).map(|()| None).map_err(on_disk)?),
            })?;
            match record {
                Some(None) => {}
                Some(Some(left)) => {
                    has_left = true;
                    match (rights.is_empty(), join.keeps_unmatched(Side::Left)) {
                        (true, true) => break join.combine(Some(&left), None)?,
                        (false, false) if join.filters() => break left,
                        (false, _) if !join.filters() => {
                            pass = rights.rewind().map(|()| Pass::Joining(left)).map_err(on_disk)?
                        }
                        _ => {}
                    }
                }
                None if !std::mem::replace(&mut has_left, true) && join.keeps_unmatched(Side::Right) => {
                    pass = rights.rewind().map(|()| Pass::Unmatched).map_err(on_disk)?;
                }
                None if groups.next_group()? => {
                    rights.clear();
                    has_left = false;
                }
                None => return Ok(None),
            }
        };
        groups.give_position();
        Ok(Some(Element::Packed(result)))
    })
}
