//! What a join makes of an element of each side: a merged row, or a pair.

use std::borrow::Cow;

use chunkmill_task::error::Result;
use smallvec::SmallVec;

use crate::stage::{Join, JoinKind, JoinSide, Side};
use crate::table::columns_of;
use crate::value::{Container, Value};

const CLASH_SUFFIX: &[u8] = b"_right";

type Columns<'a> = SmallVec<[(Value<'a>, Value<'a>); 16]>;

impl Join {
    pub fn merges_rows(&self) -> bool {
        self.left.key.columns().is_some() && self.right.key.columns().is_some()
    }

    pub fn side(&self, side: Side) -> &JoinSide {
        if side == Side::Left { &self.left } else { &self.right }
    }

    /// Whether an element of this side that matches nothing is in the result.
    pub fn keeps_unmatched(&self, side: Side) -> bool {
        match side {
            Side::Left => matches!(self.how, JoinKind::Left | JoinKind::Full | JoinKind::Anti),
            Side::Right => matches!(self.how, JoinKind::Right | JoinKind::Full),
        }
    }

    /// Whether the result has only elements of the left side.
    pub fn filters(&self) -> bool {
        matches!(self.how, JoinKind::Semi | JoinKind::Anti)
    }

    /// The packed result for two packed elements, of which one may be absent.
    pub fn combine(&self, left: Option<&[u8]>, right: Option<&[u8]>) -> Result<Vec<u8>> {
        let mut out = Vec::with_capacity([left, right].iter().map(|it| it.map_or(64, <[u8]>::len)).sum());
        let (left, right) = (left.map(Value::of), right.map(Value::of));
        if self.filters() {
            left.unwrap_or(Value::None).pack(&mut out);
        } else if self.merges_rows() {
            self.merge(left, right, &mut out)?;
        } else {
            let pair = Container::tuple(&mut out);
            [left, right].into_iter().for_each(|element| element.unwrap_or(Value::None).pack(&mut out));
            pair.close(&mut out);
        }
        Ok(out)
    }

    fn merge(&self, left: Option<Value>, right: Option<Value>, out: &mut Vec<u8>) -> Result {
        let (mut left_columns, right_columns) = (columns(left, &self.left)?, columns(right, &self.right)?);
        let is_shared = |name: Value| matches!(name, Value::Str(name) if is_shared_key(self, name));
        if left.is_none() {
            for &(name, value) in right_columns.iter().filter(|(name, _)| is_shared(*name)) {
                match left_columns.iter_mut().find(|(own, _)| text(*own) == text(name)) {
                    Some(column) => column.1 = value,
                    None => left_columns.push((name, value)),
                }
            }
        }
        let (left_names, right_names) = (names(&left_columns, &self.left), names(&right_columns, &self.right));
        let row = Container::dict(out);
        for (name, value) in &left_columns {
            name.pack(out);
            value.pack(out);
        }
        for (name, value) in right_columns.iter().filter(|(name, _)| !is_shared(*name)) {
            match text(*name) {
                Some(name) => Value::Str(&name_on_right(name, &left_names, &right_names)).pack(out),
                None => name.pack(out),
            }
            value.pack(out);
        }
        row.close(out);
        Ok(())
    }
}

fn text(name: Value<'_>) -> Option<&[u8]> {
    if let Value::Str(name) = name { Some(name) } else { None }
}

/// A row may lack some of its side's columns. If those are not listed, every row has them all.
fn names<'a>(row: &Columns<'a>, side: &'a JoinSide) -> SmallVec<[&'a [u8]; 16]> {
    match &side.columns[..] {
        [] => row.iter().filter_map(|(name, _)| text(*name)).collect(),
        all => all.iter().map(String::as_bytes).collect(),
    }
}

fn columns<'a>(row: Option<Value<'a>>, side: &'a JoinSide) -> Result<Columns<'a>> {
    Ok(match row {
        Some(row) => columns_of(row)?.pairs().collect(),
        None => side.columns.iter().map(|name| (Value::Str(name.as_bytes()), Value::None)).collect(),
    })
}

/// Whether both sides are joined on a column of this name, which the result then has once.
pub fn is_shared_key(join: &Join, name: &[u8]) -> bool {
    let (left, right) = (join.left.key.columns().unwrap_or_default(), join.right.key.columns().unwrap_or_default());
    left.iter().zip(right).any(|(left, right)| left == right && left.as_bytes() == name)
}

/// The name that a column of the right side has in a merged row.
pub fn name_on_right<'a>(name: &'a [u8], left: &[&[u8]], right: &[&[u8]]) -> Cow<'a, [u8]> {
    if !left.contains(&name) {
        return name.into();
    }
    // Each column that clashes takes the first name that no column has, and that none before it has taken.
    let mut taken = Vec::new();
    let earlier = right.iter().copied().take_while(|other| *other != name).filter(|other| left.contains(other));
    for clashing in earlier.chain([name]) {
        let mut free = clashing.to_vec();
        while left.contains(&&free[..]) || right.contains(&&free[..]) || taken.contains(&free) {
            free.extend_from_slice(CLASH_SUFFIX);
        }
        taken.push(free);
    }
    taken.pop().unwrap_or_default().into()
}
