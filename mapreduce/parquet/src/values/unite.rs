//! The type that holds every value of two others, where there is one.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, TimeUnit};
use chunkmill_task::table::{ColumnError, abridged};

use super::scalar::decimal_digits;
use crate::annotations;

/// Matches fields by name, and keeps the order of `known`. A field that either side lacks may be null.
pub fn unite_fields(known: &Fields, new: &Fields) -> Result<Fields, ColumnError> {
    if known == new {
        return Ok(known.clone());
    }
    let mut unmatched = std::collections::HashMap::<_, _>::from_iter(new.iter().map(|field| (field.name(), field)));
    let nullable = |field: &FieldRef| Field::clone(field).with_nullable(true);
    let mut united = Vec::new();
    for field in known {
        united.push(match unmatched.remove(field.name()) {
            Some(other) => unite_field(field, other).map_err(|error| error.within(field.name()))?,
            None => nullable(field),
        });
    }
    united.extend(new.iter().filter(|field| unmatched.contains_key(field.name())).map(nullable));
    Ok(united.into())
}

fn unite_field(known: &Field, new: &Field) -> Result<Field, ColumnError> {
    let data_type = unite(known.data_type(), new.data_type())?;
    let nullable = known.is_nullable() || new.is_nullable();
    // Metadata, such as the name of an extension type, describes the type that it came with.
    let like = [known, new].into_iter().find(|field| *field.data_type() == data_type);
    let mut field = like.cloned().unwrap_or_else(|| Field::new("", data_type, true));
    let [ours, theirs] = [known, new].map(|field| field.metadata().get(annotations::KEY));
    if ours != theirs && !known.data_type().is_null() && !new.data_type().is_null() {
        if annotations::is_essential(known) || annotations::is_essential(new) {
            let [ours, theirs] = [ours, theirs].map(|text| text.map_or("none".into(), |text| abridged(text)));
            return Err(ColumnError::new(format!("has the annotation {theirs}, but other files have {ours}")));
        }
        field.metadata_mut().remove(annotations::KEY);
    }
    Ok(field.with_name(known.name()).with_nullable(nullable))
}

/// The simplest of the types that differ only in how Arrow lays out their values.
pub fn plain_type(data_type: &DataType) -> DataType {
    use DataType::{FixedSizeList, LargeList, LargeListView, ListView};
    match data_type {
        DataType::Dictionary(_, values) => plain_type(values),
        DataType::LargeUtf8 | DataType::Utf8View => DataType::Utf8,
        DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => DataType::Binary,
        LargeList(element) | FixedSizeList(element, _) | ListView(element) | LargeListView(element) => {
            DataType::List(element.clone())
        }
        DataType::Date64 => DataType::Date32,
        DataType::Float16 => DataType::Float32,
        other => other.clone(),
    }
}

fn unite(known: &DataType, new: &DataType) -> Result<DataType, ColumnError> {
    use DataType::{List, Map, Null, Struct, Time32, Time64, Timestamp};
    if known == new || *new == Null {
        return Ok(known.clone());
    }
    let refusal =
        || ColumnError::new(format!("has the type {new}, but other files have {known}, and no type holds both"));
    Ok(match (plain_type(known), plain_type(new)) {
        (Null, _) => new.clone(),
        (a, b) if a == b => a,
        (List(a), List(b)) => List(unite_field(&a, &b)?.into()),
        (Struct(a), Struct(b)) => Struct(unite_fields(&a, &b)?),
        (Map(a, a_sorted), Map(b, b_sorted)) => {
            // Writers name a map's keys and values differently, so these are matched by position.
            let (Struct(own), Struct(others)) = (a.data_type(), b.data_type()) else { return Err(refusal()) };
            let pair: Result<Fields, _> = own.iter().zip(others).map(|(own, other)| unite_field(own, other)).collect();
            Map(Arc::new(Field::clone(&a).with_data_type(Struct(pair?))), a_sorted && b_sorted)
        }
        (Timestamp(a, None), Timestamp(b, None)) => Timestamp(a.max(b), None),
        (Timestamp(a, Some(zone)), Timestamp(b, Some(other))) => {
            Timestamp(a.max(b), Some(if zone == other { zone } else { "UTC".into() }))
        }
        (Time32(a) | Time64(a), Time32(b) | Time64(b)) if a.max(b) > TimeUnit::Millisecond => Time64(a.max(b)),
        (Time32(a), Time32(b)) => Time32(a.max(b)),
        (a, b) => unite_numbers(&a, &b).ok_or_else(refusal)?,
    })
}

fn unite_numbers(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::{Float32, Float64, Int8, Int16, Int32, Int64, UInt16, UInt32, UInt64};
    let holds_both = |wide: &DataType| holds(wide, a) && holds(wide, b);
    let integers = [Int8, UInt16, Int16, UInt32, Int32, UInt64, Int64];
    if a.is_floating() || b.is_floating() {
        return [Float32, Float64].into_iter().find(holds_both);
    }
    integers.into_iter().find(holds_both).or_else(|| {
        let [(a_whole, a_scale), (b_whole, b_scale)] = [digits(a)?, digits(b)?];
        let scale = a_scale.max(b_scale);
        match u8::try_from(a_whole.max(b_whole) + i16::from(scale)).ok()? {
            precision @ ..=38 => Some(DataType::Decimal128(precision, scale)),
            precision @ ..=76 => Some(DataType::Decimal256(precision, scale)),
            _ => None,
        }
    })
}

/// Whether an integer or float type has every value of another.
fn holds(wide: &DataType, narrow: &DataType) -> bool {
    let is_wider = wide.primitive_width() > narrow.primitive_width();
    match narrow {
        _ if wide == narrow => true,
        _ if narrow.is_floating() => is_wider && wide.is_floating(),
        _ if narrow.is_signed_integer() => is_wider && !wide.is_unsigned_integer(),
        _ => is_wider && narrow.is_integer(),
    }
}

/// How many digits an integer or decimal type has before and after the point.
fn digits(data_type: &DataType) -> Option<(i16, i8)> {
    if data_type.is_integer() {
        let bits = 8 * data_type.primitive_width()? - usize::from(data_type.is_signed_integer());
        return Some(((1_u128 << bits).ilog10() as i16 + 1, 0));
    }
    decimal_digits(data_type).map(|(precision, scale)| (i16::from(precision) - i16::from(scale), scale))
}

#[cfg(test)]
mod tests {
    use DataType::*;

    use super::*;

    #[test]
    fn types_are_united_only_if_nothing_is_lost() {
        let utc = Timestamp(TimeUnit::Millisecond, Some("UTC".into()));
        let cases = [
            (Int32, Int64, Some(Int64)),
            (UInt32, Int8, Some(Int64)),
            (UInt8, UInt16, Some(UInt16)),
            (UInt64, Int8, Some(Decimal128(20, 0))),
            (Int32, Float32, Some(Float64)),
            (Int64, Float64, None),
            (Decimal128(5, 4), Int64, Some(Decimal128(23, 4))),
            (Decimal128(38, 0), Decimal128(10, 2), Some(Decimal256(40, 2))),
            (Decimal128(5, 2), Float64, None),
            (LargeUtf8, Dictionary(Int8.into(), Utf8.into()), Some(Utf8)),
            (Utf8, Binary, None),
            (Null, Utf8View, Some(Utf8View)),
            (Date32, Int64, None),
            (utc, Timestamp(TimeUnit::Millisecond, None), None),
        ];
        for (a, b, expected) in cases {
            assert_eq!((unite(&a, &b).ok(), unite(&b, &a).ok()), (expected.clone(), expected), "{a} and {b}");
        }
    }
}
