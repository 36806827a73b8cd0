//! One value that is not nested, whatever its width in Arrow, and its exact text.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::io::Write;

use arrow_buffer::i256;
use arrow_schema::{DataType, TimeUnit};
use chrono::{DateTime, Datelike, NaiveDate, NaiveTime, Timelike};
use chunkmill_task::table::{Number, json};
use data_encoding::BASE64;

const NANOS_PER_SECOND: i128 = 1_000_000_000;
const NANOS_PER_DAY: i128 = 86_400 * NANOS_PER_SECOND;
/// The calendar repeats after 400 years, which is how dates beyond chrono's range are shown.
const DAYS_PER_400_YEARS: i64 = 146_097;

#[derive(Clone, Debug, PartialEq)]
pub enum Scalar<'a> {
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    /// The digits, and how many of them follow the point.
    Decimal(i256, i8),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    /// Days since 1970.
    Date(i64),
    /// Nanoseconds since midnight, and the unit in which they are shown.
    Time(i128, TimeUnit),
    Timestamp {
        nanos: i128,
        unit: TimeUnit,
        is_utc: bool,
    },
}

pub fn nanos_per(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => NANOS_PER_SECOND,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// The precision and the scale of any decimal type.
pub fn decimal_digits(data_type: &DataType) -> Option<(u8, i8)> {
    use DataType::{Decimal32, Decimal64, Decimal128, Decimal256};
    match *data_type {
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => Some((precision, scale)),
        _ => None,
    }
}

impl<'a> Scalar<'a> {
    /// Reads the text that [`Display`](fmt::Display) writes. `None` unless that type's kind holds it exactly.
    pub fn parse(text: &'a str, data_type: &DataType) -> Option<Self> {
        Some(match data_type {
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Self::Text(text.into()),
            // Spreadsheets write `TRUE`, and Python `True`.
            DataType::Boolean if text.eq_ignore_ascii_case("true") => Self::Bool(true),
            DataType::Boolean => text.eq_ignore_ascii_case("false").then_some(Self::Bool(false))?,
            _ if data_type.is_floating() => Self::Float(match (Number::parse(text), data_type) {
                (Some(number), DataType::Float64) => number.to_f64()?,
                (Some(number), _) => number.to_f32()?.into(),
                (None, _) => text.parse().ok().filter(|float: &f64| !float.is_finite())?,
            }),
            _ if data_type.is_integer() => {
                let number = Number::parse(text)?;
                Self::Int(number.to_i64().map(Into::into).or_else(|| exact(number, 0)?.to_i128())?)
            }
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
                Self::Bytes(BASE64.decode(text.as_bytes()).ok()?.into())
            }
            DataType::Date32 | DataType::Date64 => Self::Date(text.parse::<NaiveDate>().ok()?.to_epoch_days().into()),
            DataType::Time32(unit) | DataType::Time64(unit) => Self::Time(parse_time(text)?, *unit),
            DataType::Timestamp(unit, zone) => {
                Self::Timestamp { nanos: parse_timestamp(text, zone.is_some())?, unit: *unit, is_utc: zone.is_some() }
            }
            _ => {
                let (_, scale) = decimal_digits(data_type)?;
                Self::Decimal(exact(Number::parse(text)?, scale)?, scale)
            }
        })
    }

    pub fn into_owned(self) -> Scalar<'static> {
        match self {
            Self::Null => Scalar::Null,
            Self::Bool(truth) => Scalar::Bool(truth),
            Self::Int(number) => Scalar::Int(number),
            Self::Float(number) => Scalar::Float(number),
            Self::Decimal(digits, scale) => Scalar::Decimal(digits, scale),
            Self::Text(text) => Scalar::Text(text.into_owned().into()),
            Self::Bytes(bytes) => Scalar::Bytes(bytes.into_owned().into()),
            Self::Date(days) => Scalar::Date(days),
            Self::Time(nanos, unit) => Scalar::Time(nanos, unit),
            Self::Timestamp { nanos, unit, is_utc } => Scalar::Timestamp { nanos, unit, is_utc },
        }
    }

    /// The order of two values of one column. Null and NaN have none.
    #[inline(always)]
    pub fn compare(&self, other: &Scalar) -> Option<Ordering> {
        match (self, other) {
            (Self::Bool(a), Scalar::Bool(b)) => a.partial_cmp(b),
            (Self::Int(a), Scalar::Int(b))
            | (Self::Time(a, _), Scalar::Time(b, _))
            | (Self::Timestamp { nanos: a, .. }, Scalar::Timestamp { nanos: b, .. }) => a.partial_cmp(b),
            (Self::Float(a), Scalar::Float(b)) => a.partial_cmp(b),
            (Self::Decimal(a, _), Scalar::Decimal(b, _)) => a.partial_cmp(b),
            (Self::Text(a), Scalar::Text(b)) => a.partial_cmp(b),
            (Self::Bytes(a), Scalar::Bytes(b)) => a.partial_cmp(b),
            (Self::Date(a), Scalar::Date(b)) => a.partial_cmp(b),
            _ => None,
        }
    }

    /// What JSON has no type for is a string. So is a decimal, which most parsers would round as a number.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            Self::Int(number) => out.extend_from_slice(itoa::Buffer::new().format(*number).as_bytes()),
            Self::Text(text) => json::push_string(text, out),
            Self::Float(number) if number.is_finite() => {
                serde_json::to_writer(out, number).expect("memory takes any write");
            }
            Self::Null | Self::Bool(_) => write!(out, "{self}").expect("memory takes any write"),
            _ => write!(out, "\"{self}\"").expect("memory takes any write"),
        }
    }
}

fn exact(number: Number, scale: i8) -> Option<i256> {
    number.scaled(scale).filter(|(_, is_exact)| *is_exact).and_then(|(digits, _)| i256::from_string(&digits))
}

/// chrono would drop a tenth digit, and keep a leap second that Arrow cannot.
fn parse_time(text: &str) -> Option<i128> {
    let fits = text.split_once('.').is_none_or(|(_, fraction)| fraction.trim_end_matches('0').len() <= 9);
    let time =
        text.parse::<NaiveTime>().ok().filter(|time| fits && i128::from(time.nanosecond()) < NANOS_PER_SECOND)?;
    Some(i128::from(time.num_seconds_from_midnight()) * NANOS_PER_SECOND + i128::from(time.nanosecond()))
}

/// A date, maybe with a time. Only a column with a time zone takes an offset, and there the default is UTC.
fn parse_timestamp(text: &str, has_zone: bool) -> Option<i128> {
    let (date, time) = text.split_once(['T', ' ']).unwrap_or((text, "00:00"));
    let (time, zone) = time.split_at(time.find(['Z', '+', '-']).filter(|_| has_zone).unwrap_or(time.len()));
    let offset = if matches!(zone, "" | "Z") { 0 } else { parse_offset(zone)? };
    let days = date.parse::<NaiveDate>().ok()?.to_epoch_days();
    Some(i128::from(days) * NANOS_PER_DAY + parse_time(time)? - i128::from(offset) * NANOS_PER_SECOND)
}

fn parse_offset(zone: &str) -> Option<i32> {
    Some(DateTime::parse_from_str(&format!("2000-01-01 00:00{zone}"), "%F %R%#z").ok()?.offset().local_minus_utc())
}

impl fmt::Display for Scalar<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Null => f.write_str("null"),
            Self::Bool(truth) => truth.fmt(f),
            Self::Int(number) => number.fmt(f),
            Self::Float(number) => f.write_str(&format!("{number:?}").replace("inf", "Infinity")),
            Self::Decimal(digits, scale) => {
                let (text, after_point) = (digits.to_string(), scale.max(0) as usize);
                let (sign, digits) = text.split_at(usize::from(text.starts_with('-')));
                let digits =
                    format!("{digits:0>0$}{1}", after_point + 1, "0".repeat(scale.min(0).unsigned_abs().into()));
                let (whole, fraction) = digits.split_at(digits.len() - after_point);
                write!(f, "{sign}{whole}{}{fraction}", if after_point > 0 { "." } else { "" })
            }
            Self::Text(ref text) => f.write_str(text),
            Self::Bytes(ref bytes) => BASE64.encode_write(bytes, f),
            Self::Date(days) => {
                let date = NaiveDate::from_epoch_days(days.rem_euclid(DAYS_PER_400_YEARS) as i32).ok_or(fmt::Error)?;
                match i64::from(date.year()) + 400 * days.div_euclid(DAYS_PER_400_YEARS) {
                    year @ 0..=9999 => write!(f, "{year:04}")?,
                    year => write!(f, "{year:+05}")?,
                }
                write!(f, "-{:02}-{:02}", date.month(), date.day())
            }
            Self::Time(nanos, unit) => {
                let (seconds, per_unit) = (nanos / NANOS_PER_SECOND, nanos_per(unit));
                write!(f, "{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
                match (NANOS_PER_SECOND / per_unit).ilog10() as usize {
                    0 => Ok(()),
                    digits => write!(f, ".{:0digits$}", nanos % NANOS_PER_SECOND / per_unit),
                }
            }
            Self::Timestamp { nanos, unit, is_utc } => {
                let date = Self::Date(nanos.div_euclid(NANOS_PER_DAY) as i64);
                let time = Self::Time(nanos.rem_euclid(NANOS_PER_DAY), unit);
                write!(f, "{date}T{time}{}", if is_utc { "Z" } else { "" })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_read_exactly_or_not_at_all() {
        let utc = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
        let local = DataType::Timestamp(TimeUnit::Nanosecond, None);
        let cases = [
            ("-0.05", &DataType::Decimal128(9, 3), Some("-0.050")),
            ("0.0005", &DataType::Decimal128(9, 3), None),
            ("2e3", &DataType::Int64, Some("2000")),
            ("TRUE", &DataType::Boolean, Some("true")),
            ("yes", &DataType::Boolean, None),
            ("007", &DataType::Int64, None),
            ("-Infinity", &DataType::Float64, Some("-Infinity")),
            ("16777217", &DataType::Float32, None),
            ("2026-01-01 01:30:00+02", &utc, Some("2025-12-31T23:30:00.000000Z")),
            ("1969-12-31T23:59:59.999999999", &local, Some("1969-12-31T23:59:59.999999999")),
            ("2026-01-01T00:00:00Z", &local, None),
            ("2026-01-01T00:00:00.0000000001", &local, None),
            ("0001-01-01", &DataType::Date32, Some("0001-01-01")),
        ];
        for (text, data_type, expected) in cases {
            assert_eq!(Scalar::parse(text, data_type).map(|it| it.to_string()).as_deref(), expected, "{text}");
        }
        assert_eq!(Scalar::Date(i32::MAX.into()).to_string(), "+5881580-07-11");
    }
}
