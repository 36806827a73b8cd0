//! The canonical form of a key: bytes that are equal and ordered as Python's `==` and `<` say of the values.
//!
//! No key's form is a prefix of another's, so keys can be joined, and inverting the bytes reverses their order.

use std::cmp::Ordering;

use super::decimal::Digits;
use super::{Items, Value};

/// In the order in which values of different types sort.
mod tag {
    pub const END: u8 = 0;
    pub const NONE: u8 = 1;
    pub const NUMBER: u8 = 2;
    pub const STR: u8 = 3;
    pub const BYTES: u8 = 4;
    pub const DATE: u8 = 5;
    pub const TIME: u8 = 6;
    pub const TIMESTAMP: u8 = 7;
    pub const TIMESTAMP_UTC: u8 = 8;
    pub const DURATION: u8 = 9;
    pub const UUID: u8 = 10;
    pub const TUPLE: u8 = 11;
    pub const LIST: u8 = 12;
    pub const DICT: u8 = 13;
    pub const NAN: u8 = 14;
    pub const HASHED: u8 = 15;
}

/// A longer key is replaced by its hash wherever only equality matters.
const MAX_UNHASHED_BYTES: usize = 64;
const SIGN_BIT: u64 = 1 << 63;

/// Whether lists and dicts may be keys.
#[derive(Clone, Copy, PartialEq)]
pub enum Containers {
    Allowed,
    Refused,
}

/// Appends the form of a value that has no pickles. The error is the name of a type that cannot be a key.
#[inline(always)]
pub fn write(value: Value, containers: Containers, out: &mut Vec<u8>) -> Result<(), &'static str> {
    match value {
        Value::Str(text) => write_escaped(tag::STR, text, out),
        Value::Int(number) if number.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS => write_float(number as f64, out),
        _ => return write_rare(value, containers, out),
    }
    Ok(())
}

fn write_rare(value: Value, containers: Containers, out: &mut Vec<u8>) -> Result<(), &'static str> {
    match value {
        Value::None => out.push(tag::NONE),
        Value::Bool(truth) => write_float(u8::from(truth).into(), out),
        Value::Int(number) => write_integer(number, out),
        Value::Float(number) => write_float(number, out),
        Value::BigInt(text) | Value::Decimal(text) => write_digits(text, out),
        Value::Str(text) => write_escaped(tag::STR, text, out),
        Value::Bytes(bytes) => write_escaped(tag::BYTES, bytes, out),
        Value::Date(days) => write_signed(tag::DATE, days.into(), out),
        Value::Time(nanos) => write_signed(tag::TIME, nanos, out),
        Value::Timestamp { nanos, is_utc: false } => write_signed(tag::TIMESTAMP, nanos, out),
        Value::Timestamp { nanos, is_utc: true } => write_signed(tag::TIMESTAMP_UTC, nanos, out),
        Value::Duration(nanos) => write_signed(tag::DURATION, nanos, out),
        Value::Uuid(number) => write_signed(tag::UUID, number.cast_signed() ^ i128::MIN, out),
        Value::Tuple(items) => write_sequence(tag::TUPLE, items, containers, out)?,
        Value::List(items) if containers == Containers::Allowed => write_sequence(tag::LIST, items, containers, out)?,
        Value::Dict(items) if containers == Containers::Allowed => {
            let entry = |(key, value)| {
                let mut entry = Vec::new();
                write(key, containers, &mut entry).and_then(|()| write(value, containers, &mut entry)).map(|()| entry)
            };
            let mut entries = items.pairs().map(entry).collect::<Result<Vec<_>, _>>()?;
            entries.sort_unstable();
            out.push(tag::DICT);
            entries.iter().for_each(|entry| out.extend_from_slice(entry));
            out.push(tag::END);
        }
        Value::List(_) | Value::Dict(_) | Value::Pickled(_) => return Err(value.type_name()),
    }
    Ok(())
}

fn write_sequence(tag: u8, mut items: Items, containers: Containers, out: &mut Vec<u8>) -> Result<(), &'static str> {
    out.push(tag);
    items.try_for_each(|item| write(item, containers, out)).map(|()| out.push(tag::END))
}

/// A zero byte becomes `00 FF`, and `00 00` ends the string.
#[inline]
fn write_escaped(tag: u8, bytes: &[u8], out: &mut Vec<u8>) {
    out.push(tag);
    if bytes.contains(&0) {
        bytes.iter().for_each(|&byte| out.extend_from_slice(&[byte, 0xff][..1 + usize::from(byte == 0)]));
    } else {
        out.extend_from_slice(bytes);
    }
    out.extend_from_slice(&[0, 0]);
}

fn write_signed(tag: u8, number: i128, out: &mut Vec<u8>) {
    out.push(tag);
    out.extend_from_slice(&(number ^ i128::MIN).to_be_bytes());
}

#[inline]
fn write_float(number: f64, out: &mut Vec<u8>) {
    if number.is_nan() { out.push(tag::NAN) } else { write_nearest(number, Ordering::Equal, out) }
}

/// Every number starts with the float that is nearest to it, and with how it stands to that float.
#[inline]
fn write_nearest(nearest: f64, side: Ordering, out: &mut Vec<u8>) {
    // Adding zero makes -0.0 positive.
    let bits = (nearest + 0.0).to_bits();
    out.push(tag::NUMBER);
    out.extend_from_slice(&(if bits & SIGN_BIT == 0 { bits | SIGN_BIT } else { !bits }).to_be_bytes());
    out.push((side as i8 + 1) as u8);
}

fn write_integer(number: i64, out: &mut Vec<u8>) {
    let side = i128::from(number).cmp(&(number as f64 as i128));
    write_nearest(number as f64, side, out);
    if side.is_ne() {
        let text = number.unsigned_abs().to_string();
        write_exact(number < 0, text.len() as i64, text.trim_end_matches('0'), out);
    }
}

fn write_digits(text: &str, out: &mut Vec<u8>) {
    let nearest = text.parse().unwrap_or(f64::NAN);
    let Some(number) = Digits::parse(text) else { return write_float(nearest, out) };
    let side = number.compare_with_nearest(nearest);
    write_nearest(nearest, side, out);
    if side.is_ne() {
        write_exact(number.is_negative, number.exponent, &number.digits, out);
    }
}

/// Orders the numbers that lie on one side of one float, and so have one sign.
fn write_exact(is_negative: bool, exponent: i64, digits: &str, out: &mut Vec<u8>) {
    let bytes = (exponent.cast_unsigned() ^ SIGN_BIT).to_be_bytes().into_iter().chain(digits.bytes()).chain([0]);
    out.extend(bytes.map(|byte| if is_negative { !byte } else { byte }));
}

/// Replaces a long key by its first bytes, which messages show, and a hash that no two keys share.
#[inline]
pub fn shorten(key: &mut Vec<u8>) {
    shorten_from(0, key);
}

/// As [`shorten`], for a key that is the end of a buffer.
#[inline]
pub fn shorten_from(start: usize, out: &mut Vec<u8>) {
    if out.len() - start > MAX_UNHASHED_BYTES {
        let hash = blake3::hash(&out[start..]);
        out.truncate(start + MAX_UNHASHED_BYTES - blake3::OUT_LEN - 1);
        out.insert(start, tag::HASHED);
        out.extend_from_slice(hash.as_bytes());
    }
}

/// Whether the key is `None`, for a key that is no tuple.
pub fn is_none(key: &[u8]) -> bool {
    key == [tag::NONE]
}

/// The start of a key, for a message. It stops at what only the key's own value could show.
pub fn show(key: &[u8]) -> String {
    let (mut rest, is_cut) = match key {
        [tag::HASHED, start @ ..] => (&start[..start.len().saturating_sub(blake3::OUT_LEN)], true),
        _ => (key, false),
    };
    let mut shown = String::new();
    while let [tag, after @ ..] = rest {
        shown += if shown.is_empty() || shown.ends_with('(') || *tag == tag::END { "" } else { ", " };
        let (text, length) = match (*tag, after) {
            (tag::NONE, _) => ("None".to_owned(), 0),
            (tag::NAN, _) => ("nan".to_owned(), 0),
            (tag::TUPLE, _) => ("(".to_owned(), 0),
            (tag::END, _) => (")".to_owned(), 0),
            (tag::NUMBER, _) if let Some((bits, [1, ..])) = after.split_first_chunk() => {
                let bits = u64::from_be_bytes(*bits);
                (f64::from_bits(if bits & SIGN_BIT == 0 { !bits } else { bits ^ SIGN_BIT }).to_string(), 9)
            }
            (tag::STR | tag::BYTES, _) => {
                let end = after.windows(2).position(|pair| pair == [0, 0]).unwrap_or(after.len());
                (String::from_utf8_lossy(&after[..end]).into_owned(), after.len().min(end + 2))
            }
            _ => return shown + "...",
        };
        shown += &text;
        rest = &after[length..];
    }
    shown + if is_cut { "..." } else { "" }
}
