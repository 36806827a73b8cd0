//! Between JSON and packed values.

use std::fmt;

use chunkmill_parquet::internal::Scalar;
use chunkmill_task::table::{ColumnError, json};
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use smallvec::SmallVec;

use super::{Container, Value, to_scalar};

/// Packs what `json.loads` would give. `None` if only that function can tell: for bad JSON, and for NaN, lone
/// surrogates, very large numbers, `-0` and repeated names, which it reads in its own way.
pub fn parse(text: &[u8]) -> Option<Vec<u8>> {
    let (mut packed, mut parser) = (Vec::with_capacity(text.len() + 32), serde_json::Deserializer::from_slice(text));
    Packer(&mut packed).deserialize(&mut parser).and_then(|()| parser.end()).ok().map(|()| packed)
}

struct Packer<'a>(&'a mut Vec<u8>);

impl Packer<'_> {
    fn put<E>(self, value: Value) -> Result<(), E> {
        value.pack(self.0);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Packer<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Packer<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.put(Value::None)
    }

    fn visit_bool<E>(self, truth: bool) -> Result<(), E> {
        self.put(Value::Bool(truth))
    }

    fn visit_i64<E>(self, number: i64) -> Result<(), E> {
        self.put(Value::Int(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<(), E> {
        match number.try_into() {
            Ok(number) => self.put(Value::Int(number)),
            Err(_) => self.put(Value::BigInt(&number.to_string())),
        }
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<(), E> {
        if number.abs() >= i64::MAX as f64 || number.to_bits() == (-0.0_f64).to_bits() {
            return Err(E::custom("it may have been written as an integer"));
        }
        self.put(Value::Float(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.put(Value::Str(text.as_bytes()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        let list = Container::list(self.0);
        while elements.next_element_seed(Packer(self.0))?.is_some() {}
        list.close(self.0);
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let (dict, mut names) = (Container::dict(self.0), SmallVec::<[u64; 16]>::new());
        while let (start, Some(())) = (self.0.len(), members.next_key_seed(Packer(self.0))?) {
            names.push(xxhash_rust::xxh3::xxh3_64(&self.0[start..]));
            members.next_value_seed(Packer(self.0))?;
        }
        dict.close(self.0);
        names.sort_unstable();
        if names.windows(2).any(|pair| pair[0] == pair[1]) { Err(de::Error::custom("a name repeats")) } else { Ok(()) }
    }
}

/// Appends a value that has no pickles. What JSON has no type for is a string, as in the output of other jobs.
pub fn write(value: Value, out: &mut Vec<u8>) -> Result<(), ColumnError> {
    match value {
        Value::BigInt(digits) => out.extend_from_slice(digits.as_bytes()),
        Value::Decimal(digits) => json::push_string(digits, out),
        // As `json.dumps` writes them.
        Value::Float(number) if !number.is_finite() => out.extend(Scalar::Float(number).to_string().into_bytes()),
        Value::Str(text) => write_string(text, out),
        Value::Duration(nanos) => {
            let (sign, nanos) = (if nanos < 0 { "-" } else { "" }, nanos.unsigned_abs());
            let seconds = format!("{}.{:09}", nanos / 1_000_000_000, nanos % 1_000_000_000);
            json::push_string(&format!("{sign}PT{}S", seconds.trim_end_matches('0').trim_end_matches('.')), out);
        }
        Value::List(items) | Value::Tuple(items) => {
            out.push(b'[');
            for (index, item) in items.enumerate() {
                out.extend((index > 0).then_some(b','));
                write(item, out)?;
            }
            out.push(b']');
        }
        Value::Dict(items) => {
            out.push(b'{');
            for (index, (key, value)) in items.pairs().enumerate() {
                out.extend((index > 0).then_some(b','));
                write_name(key, out)?;
                out.push(b':');
                write(value, out).map_err(|error| error.within(&shown(key)))?;
            }
            out.push(b'}');
        }
        _ => to_scalar(value)?.write_json(out),
    }
    Ok(())
}

fn write_name(key: Value, out: &mut Vec<u8>) -> Result<(), ColumnError> {
    match key {
        Value::Str(text) => write_string(text, out),
        Value::Tuple(_) => return Err(ColumnError::new("holds a dict with a tuple as a key, which JSON cannot")),
        _ => json::push_string(&shown(key), out),
    }
    Ok(())
}

/// A lone surrogate becomes an escape.
fn write_string(mut text: &[u8], out: &mut Vec<u8>) {
    let mut is_first = true;
    loop {
        let (valid, rest) = match str::from_utf8(text) {
            Ok(valid) => (valid, &[][..]),
            Err(error) => {
                let (valid, rest) = text.split_at(error.valid_up_to());
                (str::from_utf8(valid).unwrap_or_default(), rest)
            }
        };
        let start = out.len();
        json::push_string(valid, out);
        if !std::mem::take(&mut is_first) {
            out.remove(start);
        }
        let [first, second, third, rest @ ..] = rest else { return };
        let unit = u32::from(first & 0x0f) << 12 | u32::from(second & 0x3f) << 6 | u32::from(third & 0x3f);
        out.pop();
        out.extend(format!("\\u{unit:04x}").into_bytes());
        text = rest;
    }
}

/// A string as it is, and any other value as JSON without quotes around it.
pub fn shown(value: Value) -> String {
    let mut text = Vec::new();
    match value {
        Value::Str(bytes) => text.extend_from_slice(bytes),
        _ if write(value, &mut text).is_err() => text.extend_from_slice(b"<object>"),
        _ if text.starts_with(b"\"") => text = text[1..text.len() - 1].to_vec(),
        _ => {}
    }
    String::from_utf8_lossy(&text).into_owned()
}
