//! A MessagePack pair as text, CSV or JSON, without knowing its types.
//!
//! In text and CSV, a key or value is no field if it is `()` or `None`, a field for each element if it is a tuple or
//! a list, and else one field. Strings are written as they are, and anything nested as JSON.

use std::io::Write;

use rmpv::ValueRef;

use super::extension::Extension;
use super::msgpack::{PAIR, take};
use crate::error::Result;

fn key_and_value(pair: &[u8]) -> Result<[ValueRef<'_>; 2]> {
    let mut rest = pair.strip_prefix(&[PAIR]).ok_or("a kv record is not a pair")?;
    Ok([take(&mut rest)?, take(&mut rest)?])
}

/// Appends the fields with TABs between them.
pub(crate) fn text(pair: &[u8], out: &mut Vec<u8>) -> Result {
    join(&key_and_value(pair)?, out)
}

/// Like [`text`], for one value.
pub(crate) fn text_of_one(mut packed: &[u8], out: &mut Vec<u8>) -> Result {
    join(&[take(&mut packed)?], out)
}

fn join(parts: &[ValueRef], out: &mut Vec<u8>) -> Result {
    for (index, field) in parts.iter().flat_map(fields).enumerate() {
        out.extend((index > 0).then_some(b'\t'));
        plain(field, out)?;
    }
    Ok(())
}

/// Appends a row, in which each member of a struct is a field too.
pub(crate) fn csv(pair: &[u8], out: &mut Vec<u8>) -> Result {
    let parts = key_and_value(pair)?.map(|part| match part {
        ValueRef::Map(members) => ValueRef::Array(members.into_iter().map(|(_, member)| member).collect()),
        part => part,
    });
    let row_start = out.len();
    for (index, field) in parts.iter().flat_map(fields).enumerate() {
        out.extend((index > 0).then_some(b','));
        let start = out.len();
        plain(field, out)?;
        if out[start..].iter().any(|byte| matches!(byte, b',' | b'"' | b'\n' | b'\r')) {
            let field = out.split_off(start);
            out.push(b'"');
            out.extend(field.iter().flat_map(|&byte| std::iter::repeat_n(byte, 1 + usize::from(byte == b'"'))));
            out.push(b'"');
        }
    }
    // A blank line would be no row.
    if out.len() == row_start {
        out.extend_from_slice(b"\"\"");
    }
    Ok(())
}

/// Appends `{"key":…,"value":…}`, or only the one that is not `()`.
pub(crate) fn json_line(pair: &[u8], out: &mut Vec<u8>) -> Result {
    let shown = match key_and_value(pair)? {
        [nothing, only] | [only, nothing] if is_nil(&nothing) => only,
        [key, value] => ValueRef::Map(vec![("key".into(), key), ("value".into(), value)]),
    };
    match non_finite(&shown) {
        Some(number) => Err(format!("JSON has no way to write the number {number}; write `None` or a string").into()),
        None => json(&shown, out),
    }
}

/// As [`json_line`], but always an object. A lone key or value that is none becomes `{"value":…}`.
pub(crate) fn json_row(pair: &[u8], out: &mut Vec<u8>) -> Result {
    let start = out.len();
    json_line(pair, out)?;
    if out[start] != b'{' {
        out.splice(start..start, *b"{\"value\":");
        out.push(b'}');
    }
    Ok(())
}

fn is_nil(value: &ValueRef) -> bool {
    matches!(value, ValueRef::Nil) || matches!(Extension::of(value), Some(Extension::WrappedNil(_)))
}

/// The first infinity or NaN.
fn non_finite(value: &ValueRef) -> Option<f64> {
    match value {
        ValueRef::F32(number) => Some(f64::from(*number)).filter(|number| !number.is_finite()),
        ValueRef::F64(number) => Some(*number).filter(|number| !number.is_finite()),
        ValueRef::Array(elements) => elements.iter().find_map(non_finite),
        ValueRef::Map(members) => members.iter().find_map(|(_, member)| non_finite(member)),
        _ => None,
    }
}

fn fields<'a, 'b>(part: &'b ValueRef<'a>) -> &'b [ValueRef<'a>] {
    match part {
        part if is_nil(part) => &[],
        ValueRef::Array(elements) => elements,
        part => std::slice::from_ref(part),
    }
}

fn plain(field: &ValueRef, out: &mut Vec<u8>) -> Result {
    match field {
        field if is_nil(field) => {}
        ValueRef::String(text) => out.extend_from_slice(text.as_bytes()),
        ValueRef::Binary(bytes) => out.extend_from_slice(bytes),
        ValueRef::F32(number) => write!(out, "{number:?}")?,
        ValueRef::F64(number) => write!(out, "{number:?}")?,
        other => json(other, out)?,
    }
    Ok(())
}

fn json(value: &ValueRef, out: &mut Vec<u8>) -> Result {
    match value {
        ValueRef::Nil => out.extend_from_slice(b"null"),
        ValueRef::Boolean(truth) => serde_json::to_writer(out, truth)?,
        ValueRef::Integer(number) => match number.as_u64() {
            Some(number) => serde_json::to_writer(out, &number)?,
            None => serde_json::to_writer(out, &number.as_i64())?,
        },
        // Within text they are spelt as JavaScript and Python read them.
        ValueRef::F32(_) | ValueRef::F64(_) if let Some(number) = non_finite(value) => {
            out.extend_from_slice(number.to_string().replace("inf", "Infinity").as_bytes());
        }
        ValueRef::Ext(..) if let Some(extension) = Extension::of(value) => match extension {
            Extension::WrappedNil(_) => out.extend_from_slice(b"null"),
            Extension::Signed(number) => write!(out, "{number}")?,
            Extension::Unsigned(number) => write!(out, "{number}")?,
        },
        ValueRef::F32(number) => serde_json::to_writer(out, number)?,
        ValueRef::F64(number) => serde_json::to_writer(out, number)?,
        ValueRef::String(text) => serde_json::to_writer(out, &String::from_utf8_lossy(text.as_bytes()))?,
        ValueRef::Binary(bytes) | ValueRef::Ext(_, bytes) => match str::from_utf8(bytes) {
            Ok(text) => serde_json::to_writer(out, text)?,
            Err(_) => serde_json::to_writer(out, bytes)?,
        },
        ValueRef::Array(elements) => {
            out.push(b'[');
            for (index, element) in elements.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                json(element, out)?;
            }
            out.push(b']');
        }
        ValueRef::Map(members) => {
            out.push(b'{');
            for (index, (name, member)) in members.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                // Each key within a key would double the escapes of the text inside it.
                if has_compound_key(name) {
                    return Err("a map's key holds a map whose keys are lists or maps, which JSON cannot show".into());
                }
                let mut text = Vec::new();
                plain(name, &mut text)?;
                serde_json::to_writer(&mut *out, &String::from_utf8_lossy(&text))?;
                out.push(b':');
                json(member, out)?;
            }
            out.push(b'}');
        }
    }
    Ok(())
}

fn has_compound_key(value: &ValueRef) -> bool {
    let is_compound = |name: &ValueRef| matches!(name, ValueRef::Array(_) | ValueRef::Map(_));
    match value {
        ValueRef::Array(elements) => elements.iter().any(has_compound_key),
        ValueRef::Map(members) => members.iter().any(|(name, member)| is_compound(name) || has_compound_key(member)),
        _ => false,
    }
}
