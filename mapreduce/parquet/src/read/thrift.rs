//! Reads and writes Thrift's compact encoding, in bounded memory.
//!
//! The `parquet` crate trusts a field to have the type that its id implies, and recurses as deep as a footer asks. So
//! footers are read here first, and only the known fields that have the right types are passed on.

use chunkmill_task::error::FormatError;

const MAX_DEPTH: usize = 32;
/// The most values that are kept of one message. A column chunk's description has about 20.
const MAX_VALUES: usize = 4 << 20;

const TRUE: u8 = 1;
const FALSE: u8 = 2;
const BYTE: u8 = 3;
const I16: u8 = 4;
const I64: u8 = 6;
const DOUBLE: u8 = 7;
const BINARY: u8 = 8;
const LIST: u8 = 9;
const SET: u8 = 10;
const MAP: u8 = 11;
const STRUCT: u8 = 12;
const UUID: u8 = 13;

/// What to keep of a value.
pub enum Shape {
    Bool,
    Byte,
    Int,
    Binary,
    List(&'static Shape),
    /// The fields with these ids.
    Struct(&'static [(i16, Shape)]),
    /// As a struct, but a member of any other id is kept too, without its content.
    Union(&'static [(i16, Shape)]),
}

pub enum ThriftValue<'a> {
    Bool(bool),
    Byte(u8),
    /// With the type that it was written as.
    Int(u8, i64),
    Binary(&'a [u8]),
    /// With the type of its elements.
    List(u8, Vec<ThriftValue<'a>>),
    Struct(Vec<(i16, ThriftValue<'a>)>),
}

pub struct ThriftParser<'a> {
    pub rest: &'a [u8],
    values: usize,
    is_strict: bool,
}

fn malformed() -> FormatError {
    FormatError("its metadata is corrupt; write the file again".into())
}

impl Shape {
    fn admits(&self, kind: u8) -> bool {
        matches!(
            (self, kind),
            (Self::Bool, TRUE | FALSE)
                | (Self::Byte, BYTE)
                | (Self::Int, I16..=I64)
                | (Self::Binary, BINARY)
                | (Self::List(_), LIST)
                | (Self::Struct(_) | Self::Union(_), STRUCT)
        )
    }
}

impl<'a> ThriftParser<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, values: 0, is_strict: false }
    }

    /// For bytes that the library will read as they are. A known field of the wrong type is refused, and not dropped.
    pub fn strict(bytes: &'a [u8]) -> Self {
        Self { is_strict: true, ..Self::new(bytes) }
    }

    /// Reads one struct.
    pub fn message(&mut self, shape: &Shape) -> Result<ThriftValue<'a>, FormatError> {
        self.values = 0;
        self.value(shape, STRUCT)
    }

    fn value(&mut self, shape: &Shape, kind: u8) -> Result<ThriftValue<'a>, FormatError> {
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(too_many_values());
        }
        Ok(match shape {
            Shape::Bool => ThriftValue::Bool(kind == TRUE),
            Shape::Byte => ThriftValue::Byte(self.take(1)?[0]),
            Shape::Int => ThriftValue::Int(kind, self.signed()?),
            Shape::Binary => ThriftValue::Binary(self.binary()?),
            Shape::List(element) => match self.list_header()? {
                (kind, length) if length > 0 && !element.admits(kind) => return Err(malformed()),
                (_, length) if length > MAX_VALUES as u64 => return Err(too_many_values()),
                (kind, length) => {
                    ThriftValue::List(kind, (0..length).map(|_| self.value(element, kind)).collect::<Result<_, _>>()?)
                }
            },
            Shape::Struct(known) | Shape::Union(known) => {
                let (mut fields, mut id) = (Vec::new(), 0);
                let other = matches!(shape, Shape::Union(_)).then_some(&Shape::Struct(&[]));
                while let Some(kind) = self.field_header(&mut id)? {
                    let shape = known.iter().find(|(known, _)| *known == id).map(|(_, shape)| shape).or(other);
                    match shape.filter(|shape| shape.admits(kind)) {
                        Some(_) if fields.iter().any(|(earlier, _)| *earlier == id) => return Err(malformed()),
                        Some(_) if other.is_some() && !fields.is_empty() => return Err(malformed()),
                        Some(shape) => fields.push((id, self.value(shape, kind)?)),
                        None if self.is_strict && shape.is_some() => return Err(malformed()),
                        None => self.skip(kind, 0)?,
                    }
                }
                fields.shrink_to_fit();
                ThriftValue::Struct(fields)
            }
        })
    }

    fn skip(&mut self, kind: u8, depth: usize) -> Result<(), FormatError> {
        // Outside a struct, a boolean takes a byte.
        let element = |kind| if matches!(kind, TRUE | FALSE) { BYTE } else { kind };
        match kind {
            _ if depth > MAX_DEPTH => Err(malformed()),
            TRUE | FALSE => Ok(()),
            BYTE => self.take(1).map(drop),
            I16..=I64 => self.unsigned().map(drop),
            DOUBLE => self.take(8).map(drop),
            UUID => self.take(16).map(drop),
            BINARY => self.binary().map(drop),
            LIST | SET => {
                let (kind, length) = self.list_header()?;
                (0..length).try_for_each(|_| self.skip(element(kind), depth + 1))
            }
            MAP => {
                let length = self.unsigned()?;
                let kinds = if length == 0 { 0 } else { self.take(1)?[0] };
                let mut all = (0..length).flat_map(|_| [kinds >> 4, kinds & 15]);
                all.try_for_each(|kind| self.skip(element(kind), depth + 1))
            }
            STRUCT => {
                while let Some(kind) = self.field_header(&mut 0)? {
                    self.skip(kind, depth + 1)?;
                }
                Ok(())
            }
            _ => Err(malformed()),
        }
    }

    /// The type of the next field, whose id replaces `id`. `None` at the struct's end.
    fn field_header(&mut self, id: &mut i16) -> Result<Option<u8>, FormatError> {
        let header = self.take(1)?[0];
        *id = match header {
            0 => return Ok(None),
            1..16 => self.signed()? as i16,
            _ => id.wrapping_add((header >> 4).into()),
        };
        Ok(Some(header & 15))
    }

    fn list_header(&mut self) -> Result<(u8, u64), FormatError> {
        let header = self.take(1)?[0];
        let length = if header >> 4 == 15 { self.unsigned()? } else { (header >> 4).into() };
        if length > self.rest.len() as u64 { Err(malformed()) } else { Ok((header & 15, length)) }
    }

    fn binary(&mut self) -> Result<&'a [u8], FormatError> {
        self.unsigned().and_then(|length| self.take(length))
    }

    fn signed(&mut self) -> Result<i64, FormatError> {
        self.unsigned().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub fn unsigned(&mut self) -> Result<u64, FormatError> {
        let length = self.rest.iter().take(10).position(|byte| byte & 128 == 0).ok_or_else(malformed)? + 1;
        Ok(self.take(length as u64)?.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 127)))
    }

    pub fn take(&mut self, length: u64) -> Result<&'a [u8], FormatError> {
        self.rest.split_off(..usize::try_from(length).map_err(|_| malformed())?).ok_or_else(malformed)
    }
}

fn too_many_values() -> FormatError {
    FormatError(format!("its footer has more than {MAX_VALUES} entries, which is the limit; write fewer row groups"))
}

impl<'a> ThriftValue<'a> {
    pub fn field(&self, id: i16) -> Option<&Self> {
        let Self::Struct(fields) = self else { return None };
        fields.iter().find(|(own, _)| *own == id).map(|(_, value)| value)
    }

    pub fn field_mut(&mut self, id: i16) -> Option<&mut Self> {
        let Self::Struct(fields) = self else { return None };
        fields.iter_mut().find(|(own, _)| *own == id).map(|(_, value)| value)
    }

    pub fn remove_field(&mut self, id: i16) {
        if let Self::Struct(fields) = self {
            fields.retain(|(own, _)| *own != id);
        }
    }

    pub fn set_field(&mut self, id: i16, value: Self) {
        self.remove_field(id);
        if let Self::Struct(fields) = self {
            fields.push((id, value));
        }
    }

    pub fn int(&self, id: i16) -> Option<i64> {
        if let Self::Int(_, number) = self.field(id)? { Some(*number) } else { None }
    }

    pub fn binary(&self, id: i16) -> &'a [u8] {
        if let Some(Self::Binary(bytes)) = self.field(id) { bytes } else { &[] }
    }

    pub fn list_mut(&mut self, id: i16) -> Option<&mut Vec<Self>> {
        if let Self::List(_, elements) = self.field_mut(id)? { Some(elements) } else { None }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Bool(_) => {}
            Self::Byte(byte) => out.push(*byte),
            Self::Int(_, number) => push_signed(*number, out),
            Self::Binary(bytes) => {
                push_unsigned(bytes.len() as u64, out);
                out.extend_from_slice(bytes);
            }
            Self::List(kind, elements) => {
                out.push(15 << 4 | if elements.is_empty() { STRUCT } else { *kind });
                push_unsigned(elements.len() as u64, out);
                elements.iter().for_each(|element| element.encode(out));
            }
            Self::Struct(fields) => {
                for (id, value) in fields {
                    out.push(value.kind());
                    push_signed((*id).into(), out);
                    value.encode(out);
                }
                out.push(0);
            }
        }
    }

    fn kind(&self) -> u8 {
        match self {
            Self::Bool(true) => TRUE,
            Self::Bool(false) => FALSE,
            Self::Byte(_) => BYTE,
            Self::Int(kind, _) => *kind,
            Self::Binary(_) => BINARY,
            Self::List(..) => LIST,
            Self::Struct(_) => STRUCT,
        }
    }
}

fn push_signed(number: i64, out: &mut Vec<u8>) {
    push_unsigned((number << 1 ^ number >> 63) as u64, out);
}

fn push_unsigned(mut number: u64, out: &mut Vec<u8>) {
    while number >= 128 {
        out.push(number as u8 | 128);
        number >>= 7;
    }
    out.push(number as u8);
}
