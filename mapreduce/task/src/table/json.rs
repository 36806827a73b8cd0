//! Takes JSON apart one level at a time, and leaves numbers as their text, so that none is rounded.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::error::{ColumnError, abridged};
use super::scanner::Scanner;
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
    #[inline(always)]
    pub fn of(value: &'a str) -> Result<Self, ColumnError> {
        Ok(match value.as_bytes().first() {
            None | Some(b'n') => Self::Null,
            Some(b't') => Self::Bool(true),
            Some(b'f') => Self::Bool(false),
            Some(b'[') => Self::Array(value),
            Some(b'{') => Self::Object(value),
            Some(b'"') if !has_backslash(value) => Self::String(value[1..value.len() - 1].into()),
            Some(b'"') => Self::String(Cow::Owned(unescape(value)?)),
            Some(_) => Self::Number(value),
        })
    }
}

/// Most strings are too short to repay a call.
#[inline(always)]
fn has_backslash(text: &str) -> bool {
    match text.len() {
        ..16 => text.bytes().any(|byte| byte == b'\\'),
        _ => memchr::memchr(b'\\', text.as_bytes()).is_some(),
    }
}

fn unescape(string: &str) -> Result<String, ColumnError> {
    serde_json::from_str(string).map_err(|_| not_unicode(string))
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
    Ok(walk_object(row, visit).ok_or_else(|| no_object(row))??)
}

/// The scanner does not say what is wrong, so the library is asked.
fn no_object(row: &str) -> Error {
    let cause = serde_json::from_str::<HashMap<String, IgnoredAny>>(row).err();
    not_json(row, &cause.unwrap_or_else(|| serde::de::Error::custom("its syntax is wrong")))
}

/// Calls `visit` with the name and the value of each member. Its errors get the member's name.
pub fn for_each_member<'a>(
    object: &'a str,
    visit: impl FnMut(&str, &'a str) -> Result<(), ColumnError>,
) -> Result<(), ColumnError> {
    walk_object(object, visit).ok_or_else(|| not_unicode(object))?
}

/// Calls `visit` with each element.
pub fn for_each_element<'a>(
    array: &'a str,
    mut visit: impl FnMut(&'a str) -> Result<(), ColumnError>,
) -> Result<(), ColumnError> {
    let (mut scanner, bad) = (Scanner::new(array), || not_unicode(array));
    let mut has_element = scanner.open(*b"[]").ok_or_else(bad)?;
    while has_element {
        visit(scanner.value().ok_or_else(bad)?)?;
        has_element = scanner.has_more(b']').ok_or_else(bad)?;
    }
    Ok(())
}

/// `None` if the text is not an object.
#[inline]
fn walk_object<'a>(
    text: &'a str,
    mut visit: impl FnMut(&str, &'a str) -> Result<(), ColumnError>,
) -> Option<Result<(), ColumnError>> {
    let mut scanner = Scanner::new(text);
    let mut has_member = scanner.open(*b"{}")?;
    while has_member {
        let name = scanner.name()?;
        if let Err(refusal) = visit(&name, scanner.value()?) {
            return Some(Err(refusal.within(&name)));
        }
        has_member = scanner.has_more(b'}')?;
    }
    scanner.is_at_end().then_some(Ok(()))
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
