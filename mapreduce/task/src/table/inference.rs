//! Infers the schema that holds every row exactly.
//!
//! Each task notes what its own rows need. The notes of all tasks can be united, and give the same schema as if one
//! task had seen every row.

use serde::{Deserialize, Serialize};

use super::error::ColumnError;
use super::json::{self, Json};
use super::names::ColumnNames;
use super::number::Number;
use super::schema::{ColumnType, MAX_COLUMNS, MAX_DEPTH, Schema};
use crate::error::Result;

const MAX_DECIMAL_DIGITS: u32 = 38;
/// Bounds what a task reports to the master.
const MAX_NAME_BYTES: usize = 1024;

/// What the values of a row say about their types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cells {
    /// They have JSON's types.
    Typed,
    /// They were cut from text, as CSV's are, so a string may stand for a number.
    Text,
    /// Their types do not matter, since the output has only the columns' names.
    Untyped,
}

/// What is known of a column from its values so far. A whole table is a column of objects.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum InferredType {
    #[default]
    Null,
    Scalar(Scalars),
    List(Box<InferredType>),
    Object(ColumnNames, Vec<InferredType>),
}

/// A summary of strings, numbers and booleans. It is serialized as a list, because every task's is logged.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(from = "[u32; 4]", into = "[u32; 4]")]
pub struct Scalars {
    /// The flags below, each set if it is true of any value.
    seen: u32,
    whole_digits: u32,
    min_scale: u32,
    max_scale: u32,
}

const BOOL: u32 = 1;
const STRING: u32 = 1 << 1;
const NUMBER: u32 = 1 << 2;
/// It came with a type of JSON's, and so cannot be taken for a string.
const TYPED: u32 = 1 << 3;
const NOT_I64: u32 = 1 << 4;
const NOT_U64: u32 = 1 << 5;
const NOT_F64: u32 = 1 << 6;
/// It ends in a zero that a float would drop, as `1.50` does.
const PADDED: u32 = 1 << 7;

impl From<[u32; 4]> for Scalars {
    fn from([seen, whole_digits, min_scale, max_scale]: [u32; 4]) -> Self {
        Self { seen, whole_digits, min_scale, max_scale }
    }
}

impl From<Scalars> for [u32; 4] {
    fn from(scalars: Scalars) -> Self {
        [scalars.seen, scalars.whole_digits, scalars.min_scale, scalars.max_scale]
    }
}

impl Scalars {
    fn of_kind(seen: u32) -> Self {
        Self { seen, whole_digits: 0, min_scale: 0, max_scale: 0 }
    }

    #[inline(always)]
    fn of_number(text: &str, number: Number, origin: u32) -> Self {
        let flag = |applies: bool, flag: u32| if applies { flag } else { 0 };
        let is_i64 = number.to_i64().is_some();
        let is_u64 = !number.is_negative() && (is_i64 || (number.is_integer() && text.parse::<u64>().is_ok()));
        let seen = (NUMBER | origin)
            | flag(!is_i64, NOT_I64)
            | flag(!is_u64, NOT_U64)
            | flag(!number.is_short() && number.to_f64().is_none(), NOT_F64)
            | flag(matches!(number.fraction, [_, .., b'0']), PADDED);
        let (whole_digits, scale) = number.digit_counts();
        Self { seen, whole_digits, min_scale: scale, max_scale: scale }
    }

    /// Text is a number only if it is written as programs print one. So `007`, `-0` and `12e3` are strings.
    fn of_text(text: &str) -> Self {
        let is_printed =
            |number: &Number| text != "-0" && (number.exponent.is_none() || text[1..].contains(['+', '-']));
        match Number::parse(text).filter(is_printed) {
            Some(number) => Self::of_number(text, number, 0),
            None => Self::of_kind(if matches!(text, "true" | "false") { BOOL } else { STRING }),
        }
    }

    fn kind(self) -> &'static str {
        match self.seen & (BOOL | STRING | NUMBER) {
            BOOL => "booleans",
            NUMBER => "numbers",
            _ => "strings",
        }
    }

    #[inline(always)]
    fn unite(&mut self, other: Self) -> Result<(), ColumnError> {
        let seen = self.seen | other.seen;
        if seen != self.seen && seen & TYPED != 0 && (seen & (BOOL | STRING | NUMBER)).count_ones() > 1 {
            return Err(mixed(self.kind(), other.kind()));
        }
        *self = Self {
            seen,
            whole_digits: self.whole_digits.max(other.whole_digits),
            min_scale: self.min_scale.min(other.min_scale),
            max_scale: self.max_scale.max(other.max_scale),
        };
        Ok(())
    }

    fn column_type(self) -> Result<ColumnType, ColumnError> {
        let (has, digits) = (|flag: u32| self.seen & flag != 0, self.whole_digits.saturating_add(self.max_scale));
        // In text, zeros at the end are kept, and a long run of digits is more likely an id than an amount.
        let is_decimal = has(TYPED) || (self.min_scale == self.max_scale && self.max_scale > 0);
        let is_float = !has(NOT_F64) && (has(TYPED) || (!has(PADDED) && self.max_scale > 0));
        Ok(ColumnType::Plain(match self.seen & (BOOL | STRING | NUMBER) {
            BOOL => "bool",
            NUMBER if !has(NOT_I64) => "int64",
            NUMBER if !has(NOT_U64) => "uint64",
            NUMBER if is_float => "float64",
            NUMBER if is_decimal && digits <= MAX_DECIMAL_DIGITS => {
                let precision = if digits <= 18 { 18 } else { MAX_DECIMAL_DIGITS as u8 };
                return Ok(ColumnType::Decimal { precision, scale: self.max_scale as u8 });
            }
            NUMBER if has(TYPED) => return Err(too_many_digits()),
            _ => "string",
        }))
    }
}

fn too_many_digits() -> ColumnError {
    ColumnError::new("holds numbers that neither a float nor 38 digits keep exactly; make it a string with --schema")
}

fn mixed(one: &str, other: &str) -> ColumnError {
    ColumnError::new(format!("holds both {one} and {other}; write one type, or make it json with --schema"))
}

impl InferredType {
    /// Notes a row. `columns` counts the columns that all rows have brought so far.
    pub fn add_row(&mut self, row: &[u8], cells: Cells, columns: &mut usize) -> Result {
        let (names, members) = self.as_object()?;
        json::for_each_column(row, |name, value| {
            let member = member(names, members, name, columns)?;
            if cells == Cells::Untyped { Ok(()) } else { member.add(value, cells, 1, columns) }
        })
    }

    #[inline(always)]
    fn add(&mut self, value: &str, cells: Cells, depth: usize, columns: &mut usize) -> Result<(), ColumnError> {
        match Json::of(value)? {
            Json::Null => Ok(()),
            Json::Bool(_) => self.add_scalars(Scalars::of_kind(BOOL | TYPED)),
            Json::String(text) if cells == Cells::Text => self.add_scalars(Scalars::of_text(&text)),
            Json::String(_) => self.add_scalars(Scalars::of_kind(STRING | TYPED)),
            Json::Number(text) => {
                self.add_scalars(Scalars::of_number(text, Number::parse(text).ok_or_else(too_many_digits)?, TYPED))
            }
            Json::Array(_) | Json::Object(_) => self.add_nested(value, cells, depth, columns),
        }
    }

    #[inline(never)]
    fn add_nested(&mut self, nested: &str, cells: Cells, depth: usize, columns: &mut usize) -> Result<(), ColumnError> {
        if depth > MAX_DEPTH {
            return Err(ColumnError::new(format!("nests more than {MAX_DEPTH} deep; make it json with --schema")));
        }
        if nested.starts_with('[') {
            let element = self.as_list()?;
            return json::for_each_element(nested, |value| element.add(value, cells, depth + 1, columns));
        }
        let (names, members) = self.as_object()?;
        json::for_each_member(nested, |name, value| {
            member(names, members, name, columns)?.add(value, cells, depth + 1, columns)
        })
    }

    /// Notes what another task has seen. `columns` is as in [`add_row`](Self::add_row).
    pub fn unite(&mut self, other: &Self, columns: &mut usize) -> Result<(), ColumnError> {
        match other {
            Self::Null => Ok(()),
            Self::Scalar(scalars) => self.add_scalars(*scalars),
            Self::List(element) => self.as_list()?.unite(element, columns),
            Self::Object(other_names, others) => {
                let (names, members) = self.as_object()?;
                other_names.as_slice().iter().zip(others).try_for_each(|(name, other)| {
                    let united = member(names, members, name, columns).and_then(|it| it.unite(other, columns));
                    united.map_err(|error| error.within(name))
                })
            }
        }
    }

    /// The schema of the rows that have been noted.
    pub fn schema(&self) -> Result<Schema, ColumnError> {
        let Self::Object(names, members) = self else { return Ok(Schema::default()) };
        let column = |(name, member): (&String, &Self)| {
            Ok((name.clone(), member.column_type().map_err(|error| error.within(name))?))
        };
        names.as_slice().iter().zip(members).map(column).collect::<Result<_, _>>().map(Schema)
    }

    fn column_type(&self) -> Result<ColumnType, ColumnError> {
        Ok(match self {
            Self::Null => ColumnType::Plain("null"),
            Self::Scalar(scalars) => scalars.column_type()?,
            Self::List(element) => ColumnType::List(element.column_type()?.into()),
            // Parquet has no struct without members.
            Self::Object(_, members) if members.is_empty() => ColumnType::Map(ColumnType::Plain("string").into()),
            Self::Object(..) => ColumnType::Struct(self.schema()?),
        })
    }

    fn kind(&self) -> &'static str {
        match self {
            Self::Null => "nulls",
            Self::Scalar(scalars) => scalars.kind(),
            Self::List(_) => "lists",
            Self::Object(..) => "objects",
        }
    }

    #[inline(always)]
    fn add_scalars(&mut self, scalars: Scalars) -> Result<(), ColumnError> {
        match self {
            Self::Null => *self = Self::Scalar(scalars),
            Self::Scalar(own) => own.unite(scalars)?,
            other => return Err(mixed(other.kind(), scalars.kind())),
        }
        Ok(())
    }

    fn as_list(&mut self) -> Result<&mut Self, ColumnError> {
        if matches!(self, Self::Null) {
            *self = Self::List(Box::default());
        }
        match self {
            Self::List(element) => Ok(element),
            other => Err(mixed(other.kind(), "lists")),
        }
    }

    fn as_object(&mut self) -> Result<(&mut ColumnNames, &mut Vec<Self>), ColumnError> {
        if matches!(self, Self::Null) {
            *self = Self::Object(ColumnNames::default(), Vec::new());
        }
        match self {
            Self::Object(names, members) => Ok((names, members)),
            other => Err(mixed(other.kind(), "objects")),
        }
    }
}

/// The member of this name, which is added if it is new.
#[inline(always)]
fn member<'a>(
    names: &mut ColumnNames,
    members: &'a mut Vec<InferredType>,
    name: &str,
    columns: &mut usize,
) -> Result<&'a mut InferredType, ColumnError> {
    match names.position(name) {
        Some(position) => Ok(&mut members[position]),
        None => new_member(names, members, name, columns),
    }
}

#[cold]
fn new_member<'a>(
    names: &mut ColumnNames,
    members: &'a mut Vec<InferredType>,
    name: &str,
    columns: &mut usize,
) -> Result<&'a mut InferredType, ColumnError> {
    if *columns >= MAX_COLUMNS || name.len() > MAX_NAME_BYTES {
        return Err(ColumnError::new(format!(
            "is over the limit of {MAX_COLUMNS} columns with names of {MAX_NAME_BYTES} bytes; if an object's names \
             are data, make it map<TYPE> or json with --schema"
        )));
    }
    *columns += 1;
    members.push(InferredType::Null);
    Ok(&mut members[names.push(name.to_owned())])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The type of a column, which must not depend on whether one task sees the values or each has its own.
    fn inferred(values: &[&str], cells: Cells) -> Result<String, String> {
        let rows = Vec::from_iter(values.iter().map(|value| format!("{{\"a\":{value}}}")));
        let infer = |rows: &[String]| {
            let mut table = InferredType::default();
            rows.iter().try_for_each(|row| table.add_row(row.as_bytes(), cells, &mut 0)).map(|()| table)
        };
        let apart = rows.chunks(1).try_fold(InferredType::default(), |mut all, row| {
            let reported = serde_json::from_str(&serde_json::to_string(&infer(row)?)?)?;
            all.unite(&reported, &mut 0).map(|()| all).map_err(Into::into)
        });
        let [together, apart] = [infer(&rows), apart].map(|table: Result<_>| {
            let schema = table.and_then(|table| Ok(table.schema()?)).map_err(|error| error.to_string())?;
            Ok(schema.0[0].1.to_string())
        });
        assert_eq!(together, apart);
        together
    }

    #[test]
    fn json_gets_the_type_that_holds_every_value() {
        let cases: [(&[&str], &str); 9] = [
            (&["null", "-1", "9223372036854775807"], "int64"),
            (&["1", "18446744073709551615"], "uint64"),
            (&["-1", "18446744073709551615"], "decimal(38,0)"),
            (&["1", "2.50"], "float64"),
            (&["9007199254740993", "0.5"], "decimal(18,1)"),
            (&["\"12\""], "string"),
            (&["[]", "[null]", "[true]"], "list<bool>"),
            (&["{\"x\":1}", "{}", "{\"y\":null,\"x\":0.5}"], "struct<x:float64,y:null>"),
            (&["{}"], "map<string>"),
        ];
        for (values, expected) in cases {
            assert_eq!(inferred(values, Cells::Typed).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn text_becomes_a_number_only_if_nothing_is_lost() {
        let cases: [(&[&str], &str); 8] = [
            (&["1", "-20"], "int64"),
            (&["1", "007"], "string"),
            (&["1", "2.0", "1e-05"], "float64"),
            (&["1.50", "2.25"], "decimal(18,2)"),
            (&["1.10", "1.1"], "string"),
            (&["12e3"], "string"),
            (&["100000000000000000000000"], "string"),
            (&["true", "false"], "bool"),
        ];
        for (values, expected) in cases {
            let quoted = Vec::from_iter(values.iter().map(|value| format!("\"{value}\"")));
            let quoted = Vec::from_iter(quoted.iter().map(String::as_str));
            assert_eq!(inferred(&quoted, Cells::Text).as_deref(), Ok(expected), "{values:?}");
        }
    }

    #[test]
    fn what_no_type_holds_names_its_column() {
        let deep = format!("{}{}", "[".repeat(10_000), "]".repeat(10_000));
        let cases: [(&[&str], &str); 4] = [
            (&["{\"b\":[1]}", "{\"b\":[\"1\"]}"], "the column \"a.b\" holds both numbers and strings"),
            (&["[]", "{}"], "the column \"a\" holds both lists and objects"),
            (&["1e300", "9007199254740993"], "the column \"a\" holds numbers that neither"),
            (&[&deep], "the column \"a\" nests more than 32 deep"),
        ];
        for (values, expected) in cases {
            assert!(inferred(values, Cells::Typed).unwrap_err().starts_with(expected), "{expected}");
        }
    }
}
