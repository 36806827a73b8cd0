//! Rows with named columns, in the form in which they pass through a job: one JSON object each.
//!
//! Nothing here needs Arrow, so the master can unite schemas and any job can write CSV. `chunkmill-parquet` builds on it.

mod error;
mod inference;
pub mod json;
mod line_rows;
mod names;
mod number;
pub mod partitions;
mod scanner;
mod schema;

pub use error::{ColumnError, abridged};
pub use inference::{Cells, InferredType};
pub(crate) use line_rows::LineRows;
pub use names::ColumnNames;
pub use number::Number;
pub use schema::{ColumnType, MAX_COLUMNS, MAX_DEPTH, Schema};
