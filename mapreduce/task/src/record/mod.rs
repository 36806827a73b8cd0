//! What a map is given: records, and the batches in which formats hand them over.

mod batch;
mod block;
pub(crate) mod csv_fields;
mod line_ends;

pub use batch::{Batch, RecordKind, RecordOrigin, Span};
pub use block::{Block, Record};
pub use csv_fields::{CsvSchema, Dialect};
