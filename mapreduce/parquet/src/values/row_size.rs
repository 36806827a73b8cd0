//! The memory that a row takes whatever its values, by which the number of rows in a batch is chosen.

use arrow_schema::{DataType, Fields};

/// Nulls take this much too, although they take no space in a file. A list counts as having one element.
pub fn fixed_row_bytes(fields: &Fields) -> u64 {
    fields.iter().fold(0, |sum, field| sum.saturating_add(fixed_bytes(field.data_type())))
}

fn fixed_bytes(data_type: &DataType) -> u64 {
    use DataType::{FixedSizeBinary, FixedSizeList, LargeList, LargeListView, List, ListView, Map, Struct};
    match data_type {
        FixedSizeList(element, length) => fixed_bytes(element.data_type()).saturating_mul((*length).max(1) as u64),
        FixedSizeBinary(length) => (*length).max(1) as u64,
        List(element) | LargeList(element) | ListView(element) | LargeListView(element) | Map(element, _) => {
            fixed_bytes(element.data_type())
        }
        Struct(members) => fixed_row_bytes(members),
        other => other.primitive_width().unwrap_or(4) as u64,
    }
}
