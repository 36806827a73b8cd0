//! The packed form of a value, and a view of it.

mod tag {
    pub const NONE: u8 = 0;
    pub const FALSE: u8 = 1;
    pub const TRUE: u8 = 2;
    pub const INT8: u8 = 3;
    pub const INT32: u8 = 4;
    pub const INT64: u8 = 5;
    pub const BIG_INT: u8 = 6;
    pub const FLOAT: u8 = 7;
    pub const DECIMAL: u8 = 8;
    pub const STR: u8 = 9;
    pub const BYTES: u8 = 10;
    pub const DATE: u8 = 11;
    pub const TIME: u8 = 12;
    pub const TIMESTAMP: u8 = 13;
    pub const TIMESTAMP_UTC: u8 = 14;
    pub const DURATION: u8 = 15;
    pub const UUID: u8 = 16;
    pub const PICKLED: u8 = 17;
    pub const LIST: u8 = 18;
    pub const TUPLE: u8 = 19;
    pub const DICT: u8 = 20;
    /// The low seven bits are the string's length.
    pub const SHORT_STR: u8 = 0x80;
}

/// One packed value. Times and durations are in nanoseconds, and dates in days since 1970.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    None,
    Bool(bool),
    Int(i64),
    /// The decimal digits of an integer beyond 64 bits.
    BigInt(&'a str),
    Float(f64),
    /// As `str` shows a `decimal.Decimal`.
    Decimal(&'a str),
    /// UTF-8, in which lone surrogates are allowed.
    Str(&'a [u8]),
    Bytes(&'a [u8]),
    Date(i64),
    Time(i128),
    Timestamp {
        nanos: i128,
        is_utc: bool,
    },
    Duration(i128),
    Uuid(u128),
    Pickled(&'a [u8]),
    List(Items<'a>),
    Tuple(Items<'a>),
    /// Keys and values in turn.
    Dict(Items<'a>),
}

/// Packed values, one after another. The bytes are our own and have passed a checksum.
#[derive(Clone, Copy, Debug)]
pub struct Items<'a>(pub &'a [u8]);

impl<'a> Items<'a> {
    #[inline]
    fn take(&mut self, length: usize) -> &'a [u8] {
        self.0.split_off(..length).expect("a packed value is whole")
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> [u8; N] {
        self.take(N).try_into().expect("that many were taken")
    }

    #[inline]
    fn sized(&mut self) -> &'a [u8] {
        let length = u32::from_le_bytes(self.array());
        self.take(length as usize)
    }

    fn digits(&mut self) -> &'a str {
        str::from_utf8(self.sized()).expect("digits are ASCII")
    }

    /// The next value, of which there must be one.
    #[inline(always)]
    pub fn value(&mut self) -> Value<'a> {
        match self.take(1)[0] {
            short @ tag::SHORT_STR.. => Value::Str(self.take(usize::from(short - tag::SHORT_STR))),
            tag::NONE => Value::None,
            tag::FALSE => Value::Bool(false),
            tag::TRUE => Value::Bool(true),
            tag::INT8 => Value::Int(i8::from_le_bytes(self.array()).into()),
            tag::INT32 => Value::Int(i32::from_le_bytes(self.array()).into()),
            tag::INT64 => Value::Int(i64::from_le_bytes(self.array())),
            tag::BIG_INT => Value::BigInt(self.digits()),
            tag::FLOAT => Value::Float(f64::from_le_bytes(self.array())),
            tag::DECIMAL => Value::Decimal(self.digits()),
            tag::STR => Value::Str(self.sized()),
            tag::BYTES => Value::Bytes(self.sized()),
            tag::DATE => Value::Date(i64::from_le_bytes(self.array())),
            tag::TIME => Value::Time(i128::from_le_bytes(self.array())),
            tag::TIMESTAMP => Value::Timestamp { nanos: i128::from_le_bytes(self.array()), is_utc: false },
            tag::TIMESTAMP_UTC => Value::Timestamp { nanos: i128::from_le_bytes(self.array()), is_utc: true },
            tag::DURATION => Value::Duration(i128::from_le_bytes(self.array())),
            tag::UUID => Value::Uuid(u128::from_le_bytes(self.array())),
            tag::PICKLED => Value::Pickled(self.sized()),
            tag::LIST => Value::List(Items(self.sized())),
            tag::TUPLE => Value::Tuple(Items(self.sized())),
            tag::DICT => Value::Dict(Items(self.sized())),
            other => unreachable!("{other} is no tag of a packed value"),
        }
    }

    /// The keys and values of a dict.
    #[inline]
    pub fn pairs(mut self) -> impl Iterator<Item = (Value<'a>, Value<'a>)> {
        std::iter::from_fn(move || Some((self.next()?, self.value())))
    }

    /// The value that a dict has for a string.
    #[inline]
    pub fn get(self, name: &[u8]) -> Option<Value<'a>> {
        self.pairs().find(|(key, _)| matches!(key, Value::Str(key) if *key == name)).map(|(_, value)| value)
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Value<'a>;

    #[inline]
    fn next(&mut self) -> Option<Value<'a>> {
        (!self.0.is_empty()).then(|| self.value())
    }
}

impl<'a> Value<'a> {
    /// The value with which the bytes start.
    #[inline]
    pub fn of(packed: &'a [u8]) -> Self {
        Items(packed).value()
    }

    #[inline]
    pub fn pack(self, out: &mut Vec<u8>) {
        // Inlined, the copy has a known length and needs no call.
        #[inline(always)]
        fn fixed(out: &mut Vec<u8>, tag: u8, bytes: &[u8]) {
            out.push(tag);
            out.extend_from_slice(bytes);
        }
        let (tag, bytes) = match self {
            Self::None => return fixed(out, tag::NONE, &[]),
            Self::Bool(truth) => return fixed(out, if truth { tag::TRUE } else { tag::FALSE }, &[]),
            Self::Int(number) if let Ok(small) = i8::try_from(number) => {
                return fixed(out, tag::INT8, &small.to_le_bytes());
            }
            Self::Int(number) if let Ok(it) = i32::try_from(number) => {
                return fixed(out, tag::INT32, &it.to_le_bytes());
            }
            Self::Int(number) => return fixed(out, tag::INT64, &number.to_le_bytes()),
            Self::Float(number) => return fixed(out, tag::FLOAT, &number.to_le_bytes()),
            Self::Str(text) if text.len() < 0x80 => return fixed(out, tag::SHORT_STR | text.len() as u8, text),
            Self::Date(days) => return fixed(out, tag::DATE, &days.to_le_bytes()),
            Self::Time(nanos) => return fixed(out, tag::TIME, &nanos.to_le_bytes()),
            Self::Timestamp { nanos, is_utc: false } => return fixed(out, tag::TIMESTAMP, &nanos.to_le_bytes()),
            Self::Timestamp { nanos, is_utc: true } => return fixed(out, tag::TIMESTAMP_UTC, &nanos.to_le_bytes()),
            Self::Duration(nanos) => return fixed(out, tag::DURATION, &nanos.to_le_bytes()),
            Self::Uuid(number) => return fixed(out, tag::UUID, &number.to_le_bytes()),
            Self::BigInt(digits) => (tag::BIG_INT, digits.as_bytes()),
            Self::Decimal(digits) => (tag::DECIMAL, digits.as_bytes()),
            Self::Str(text) => (tag::STR, text),
            Self::Bytes(bytes) => (tag::BYTES, bytes),
            Self::Pickled(bytes) => (tag::PICKLED, bytes),
            Self::List(items) => (tag::LIST, items.0),
            Self::Tuple(items) => (tag::TUPLE, items.0),
            Self::Dict(items) => (tag::DICT, items.0),
        };
        // A longer value is refused for its size wherever it is stored or sent.
        fixed(out, tag, &(bytes.len() as u32).to_le_bytes());
        out.extend_from_slice(bytes);
    }

    pub fn to_packed(self) -> Vec<u8> {
        let mut packed = Vec::new();
        self.pack(&mut packed);
        packed
    }

    /// Whether it is pickled, or holds a value that is.
    pub fn has_pickles(self) -> bool {
        match self {
            Self::Pickled(_) => true,
            Self::List(mut items) | Self::Tuple(mut items) | Self::Dict(mut items) => items.any(Self::has_pickles),
            _ => false,
        }
    }

    /// The name of its type in Python.
    pub fn type_name(self) -> &'static str {
        match self {
            Self::None => "NoneType",
            Self::Bool(_) => "bool",
            Self::Int(_) | Self::BigInt(_) => "int",
            Self::Float(_) => "float",
            Self::Decimal(_) => "Decimal",
            Self::Str(_) => "str",
            Self::Bytes(_) => "bytes",
            Self::Date(_) => "date",
            Self::Time(_) => "time",
            Self::Timestamp { is_utc: false, .. } => "datetime",
            Self::Timestamp { is_utc: true, .. } => "datetime with a time zone",
            Self::Duration(_) => "timedelta",
            Self::Uuid(_) => "UUID",
            Self::Pickled(_) => "object",
            Self::List(_) => "list",
            Self::Tuple(_) => "tuple",
            Self::Dict(_) => "dict",
        }
    }
}

/// A list, a tuple or a dict whose items are being appended.
#[must_use]
pub struct Container(usize);

impl Container {
    pub fn list(out: &mut Vec<u8>) -> Self {
        Self::open(tag::LIST, out)
    }

    pub fn tuple(out: &mut Vec<u8>) -> Self {
        Self::open(tag::TUPLE, out)
    }

    pub fn dict(out: &mut Vec<u8>) -> Self {
        Self::open(tag::DICT, out)
    }

    #[inline]
    fn open(tag: u8, out: &mut Vec<u8>) -> Self {
        out.extend_from_slice(&[tag, 0, 0, 0, 0]);
        Self(out.len())
    }

    #[inline]
    pub fn close(self, out: &mut [u8]) {
        let length = (out.len() - self.0) as u32;
        out[self.0 - 4..self.0].copy_from_slice(&length.to_le_bytes());
    }
}
