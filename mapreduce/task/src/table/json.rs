//! Takes JSON apart one level at a time, and leaves numbers as their text, so that none is rounded.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, MapAccess, SeqAccess};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::error::{ColumnError, abridged};
use crate::error::{Error, Result};

/// A JSON value. An array or an object is its text, for [`for_each_element`] or [`for_each_member`].
#[derive(Debug, PartialEq)]
pub enum Json<'a> {
    Null,
    Bool(bool),
    Number(&'a str),
    String(Cow<'a, str>),
    Array(&'a str),
    Object(&'a str),
}

impl<'a> Json<'a> {
    /// `value` is valid JSON with no space around it, as the functions of this module give it.
    pub fn of(value: &'a str) -> Result<Self, ColumnError> {
        Ok(match value.as_bytes().first() {
            None | Some(b'n') => Self::Null,
            Some(b't') => Self::Bool(true),
            Some(b'f') => Self::Bool(false),
            Some(b'[') => Self::Array(value),
            Some(b'{') => Self::Object(value),
            Some(b'"') if !value.contains('\\') => Self::String(value[1..value.len() - 1].into()),
            Some(b'"') => Self::String(Cow::Owned(serde_json::from_str(value).map_err(|_| not_unicode(value))?)),
            Some(_) => Self::Number(value),
        })
    }
}

fn not_unicode(value: &str) -> ColumnError {
    ColumnError::new(format!("holds {}, which has half of a surrogate pair and so is not Unicode", abridged(value)))
}

/// A string's content, and any other value as it is written. `None` stands for null.
pub fn text_of(value: &str) -> Result<Option<Cow<'_, str>>, ColumnError> {
    Ok(match Json::of(value)? {
        Json::Null => None,
        Json::String(text) => Some(text),
        _ => Some(value.into()),
    })
}

/// Checks that a row is one JSON value, and returns it without the space around it.
pub fn validate(row: &[u8]) -> Result<&str> {
    let value = serde_json::from_slice::<&RawValue>(row);
    value.map(RawValue::get).map_err(|cause| not_json(&String::from_utf8_lossy(row), &cause))
}

fn not_json(row: &str, cause: &serde_json::Error) -> Error {
    format!("the row `{}` is not a valid JSON object ({cause})", abridged(row)).into()
}

/// Appends a string with its quotes and escapes.
pub fn push_string(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("a string can be written to memory");
}

/// Calls `visit` with the name and the value of each column of a row, which has not been checked yet.
pub fn for_each_column<'a>(row: &'a [u8], visit: impl FnMut(&str, &'a str) -> Result<(), ColumnError>) -> Result {
    let row = str::from_utf8(row).map_err(|cause| format!("a row is not UTF-8 ({cause}); see --encoding"))?;
    Ok(walk(row, true, visit).map_err(|cause| not_json(row, &cause))??)
}

/// Calls `visit` with the name and the value of each member. Its errors get the member's name.
pub fn for_each_member<'a>(
    object: &'a str,
    visit: impl FnMut(&str, &'a str) -> Result<(), ColumnError>,
) -> Result<(), ColumnError> {
    walk(object, true, visit).map_err(|_| not_unicode(object))?
}

/// Calls `visit` with each element.
pub fn for_each_element<'a>(
    array: &'a str,
    mut visit: impl FnMut(&'a str) -> Result<(), ColumnError>,
) -> Result<(), ColumnError> {
    walk(array, false, |_, element| visit(element)).map_err(|_| not_unicode(array))?
}

fn walk<'a>(
    text: &'a str,
    is_object: bool,
    mut visit: impl FnMut(&str, &'a str) -> Result<(), ColumnError>,
) -> serde_json::Result<Result<(), ColumnError>> {
    let (mut parser, mut refusal) = (serde_json::Deserializer::from_str(text), None);
    let walker = Walker { visit: &mut visit, refusal: &mut refusal };
    let walked = if is_object { parser.deserialize_map(walker) } else { parser.deserialize_seq(walker) };
    refusal.map_or_else(|| walked.and_then(|()| parser.end()).map(Ok), |refusal| Ok(Err(refusal)))
}

struct Walker<'w, 'a> {
    visit: &'w mut dyn FnMut(&str, &'a str) -> Result<(), ColumnError>,
    /// The error of `visit`, which serde cannot carry.
    refusal: &'w mut Option<ColumnError>,
}

#[derive(Deserialize)]
struct MemberName<'a>(#[serde(borrow)] Cow<'a, str>);

impl Walker<'_, '_> {
    fn stop<E: de::Error>(&mut self, refusal: ColumnError) -> E {
        *self.refusal = Some(refusal);
        E::custom("refused")
    }
}

impl<'a> de::Visitor<'a> for Walker<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> Result<(), A::Error> {
        while let Some((MemberName(name), value)) = members.next_entry::<MemberName, &RawValue>()? {
            (self.visit)(&name, value.get()).map_err(|refusal| self.stop(refusal.within(&name)))?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut elements: A) -> Result<(), A::Error> {
        while let Some(element) = elements.next_element::<&RawValue>()? {
            (self.visit)("", element.get()).map_err(|refusal| self.stop(refusal))?;
        }
        Ok(())
    }
}

/// Writes the members of one object, and the braces around them.
pub struct ObjectWriter<'a> {
    out: &'a mut Vec<u8>,
    is_empty: bool,
}

impl<'a> ObjectWriter<'a> {
    /// Opens an object at the end of `out`.
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        out.push(b'{');
        Self { out, is_empty: true }
    }

    /// Starts a member. The caller appends its value to what this returns.
    pub fn member(&mut self, name: &str) -> &mut Vec<u8> {
        self.out.extend((!std::mem::take(&mut self.is_empty)).then_some(b','));
        push_string(name, self.out);
        self.out.push(b':');
        self.out
    }

    /// Closes the object.
    pub fn end(self) {
        self.out.push(b'}');
    }
}
