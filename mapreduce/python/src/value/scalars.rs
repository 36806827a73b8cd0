//! Between packed values and the scalars of tables.

use arrow_schema::TimeUnit;
use chunkmill_parquet::internal::Scalar;
use chunkmill_task::table::{ColumnError, abridged};

use super::Value;
use super::decimal::Digits;

#[inline]
pub fn pack_scalar(scalar: &Scalar, out: &mut Vec<u8>) {
    match *scalar {
        Scalar::Null => Value::None.pack(out),
        Scalar::Bool(truth) => Value::Bool(truth).pack(out),
        Scalar::Int(number) if let Ok(number) = number.try_into() => Value::Int(number).pack(out),
        Scalar::Int(number) => Value::BigInt(&number.to_string()).pack(out),
        Scalar::Float(number) => Value::Float(number).pack(out),
        Scalar::Decimal(..) => Value::Decimal(&scalar.to_string()).pack(out),
        Scalar::Text(ref text) => Value::Str(text.as_bytes()).pack(out),
        Scalar::Bytes(ref bytes) => Value::Bytes(bytes).pack(out),
        Scalar::Date(days) => Value::Date(days).pack(out),
        Scalar::Time(nanos, _) => Value::Time(nanos).pack(out),
        Scalar::Timestamp { nanos, is_utc, .. } => Value::Timestamp { nanos, is_utc }.pack(out),
    }
}

/// A UUID is its text. A container and a duration are no scalars.
#[inline]
pub fn to_scalar(value: Value<'_>) -> Result<Scalar<'_>, ColumnError> {
    let unit = |nanos: i128| match (nanos % 1_000_000_000, nanos % 1000) {
        (0, _) => TimeUnit::Second,
        (_, 0) => TimeUnit::Microsecond,
        _ => TimeUnit::Nanosecond,
    };
    Ok(match value {
        Value::None => Scalar::Null,
        Value::Bool(truth) => Scalar::Bool(truth),
        Value::Int(number) => Scalar::Int(number.into()),
        Value::BigInt(digits) if let Ok(number) = digits.parse() => Scalar::Int(number),
        Value::BigInt(text) | Value::Decimal(text) => {
            let scaled = Digits::parse(text).and_then(|digits| digits.scaled(0));
            let unfit = || ColumnError::new(format!("holds {}, which no decimal type can", abridged(text)));
            scaled.map(|(digits, scale)| Scalar::Decimal(digits, scale)).ok_or_else(unfit)?
        }
        Value::Float(number) => Scalar::Float(number),
        Value::Str(text) => {
            let unfit = |_| ColumnError::new("holds half of a surrogate pair, which is not Unicode");
            Scalar::Text(str::from_utf8(text).map_err(unfit)?.into())
        }
        Value::Bytes(bytes) => Scalar::Bytes(bytes.into()),
        Value::Date(days) => Scalar::Date(days),
        Value::Time(nanos) => Scalar::Time(nanos, unit(nanos)),
        Value::Timestamp { nanos, is_utc } => Scalar::Timestamp { nanos, unit: unit(nanos), is_utc },
        Value::Uuid(number) => {
            let hex = format!("{number:032x}");
            Scalar::Text([0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &hex[group]).join("-").into())
        }
        _ => return Err(ColumnError::new(format!("holds a {}, which does not fit there", value.type_name()))),
    })
}
