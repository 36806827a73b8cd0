//! Elements as the rows of tables: their schema, and Arrow's batches of them.

pub mod batch;
pub mod builder;
pub mod capsule;
pub mod inference;
pub mod rows;
mod schema_text;

pub use schema_text::TextSchema;

use chunkmill_task::error::Result;
use chunkmill_task::table::ColumnError;

use crate::value::{Items, Value};

/// The columns of an element that must be a row.
#[inline]
pub fn columns_of(element: Value<'_>) -> Result<Items<'_>> {
    match element {
        Value::Dict(columns) => Ok(columns),
        other => Err(not_a_row(other.type_name()).into()),
    }
}

pub fn not_a_row(type_name: &str) -> String {
    format!("an element of type {type_name} is not a row; map it to a dict first")
}

/// A dict would keep only one of two columns of the same name.
pub fn check_distinct<'a>(mut names: impl Iterator<Item = &'a str>) -> Result<(), ColumnError> {
    let mut seen = foldhash::HashSet::default();
    let twice = names.find(|name| !seen.insert(*name));
    twice.map_or(Ok(()), |name| Err(ColumnError::new("occurs twice; give each column a name of its own").within(name)))
}
