//! Arrow's values one at a time: as JSON, as text, as serde types, and back into arrays.

mod builder;
mod column;
mod conform;
mod deserializer;
mod row_size;
mod scalar;
mod unite;

pub use builder::{ArrayBuilder, BatchBuilder, JSON_EXTENSION, repeat};
pub use column::{Cell, Column, JsonRows};
pub use conform::conform;
pub use deserializer::deserialize_rows;
pub use row_size::fixed_row_bytes;
pub use scalar::{Scalar, nanos_per};
pub use unite::{plain_type, unite_fields};
