//! Decides from a footer's statistics whether a row group can hold a wanted row.

use arrow_schema::Field;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{ColumnOrder, SortOrder};

use super::filter::{Bounds, Predicate};
use super::footer::Footer;
use super::selection::TableSelection;
use crate::values::{Column, Scalar, conform};

/// `is_stored` says whether the table's column at a position is read from the file.
pub fn may_hold_wanted_rows(
    footer: &Footer,
    group: usize,
    selection: &TableSelection,
    is_stored: impl Fn(usize) -> bool,
) -> bool {
    let mut predicates = selection.predicates.iter().filter(|(index, _)| is_stored(*index));
    predicates
        .all(|(index, predicate)| may_satisfy(footer, group, selection.table.field(*index), predicate) != Some(false))
}

/// `None` if the statistics cannot tell.
fn may_satisfy(footer: &Footer, group: usize, field: &Field, predicate: &Predicate) -> Option<bool> {
    let (metadata, group) = (&footer.metadata, &footer.row_groups()[group]);
    let converter = StatisticsConverter::try_new(field.name(), metadata.schema(), metadata.parquet_schema()).ok()?;
    let leaf = converter.parquet_column_index()?;
    let nulls = group.column(leaf).statistics()?.null_count_opt();
    // Bounds mean nothing unless the file says by which order they were found.
    let is_ordered = matches!(
        metadata.metadata().file_metadata().column_order(leaf),
        ColumnOrder::TYPE_DEFINED_ORDER(SortOrder::SIGNED | SortOrder::UNSIGNED | SortOrder::TOTAL_ORDER)
            | ColumnOrder::IEEE_754_TOTAL_ORDER
    );
    let bound = |stored: parquet::errors::Result<_>| {
        let array = conform(&stored.ok().filter(|_| is_ordered)?, field).ok()?;
        Column::new(field, &array).ok()?.scalar(0).map(Scalar::into_owned)
    };
    Some(predicate.may_accept(&Bounds {
        min: bound(converter.row_group_mins([group])).unwrap_or(Scalar::Null),
        max: bound(converter.row_group_maxes([group])).unwrap_or(Scalar::Null),
        may_have_nulls: nulls != Some(0),
        may_have_values: nulls != Some(group.num_rows() as u64),
    }))
}
