//! From a file's bytes to batches of the rows that a job has asked for.

mod arrow_types;
mod column_chunks;
mod delta_pages;
mod filter;
mod footer;
pub(crate) mod geoparquet;
mod input;
mod page_expansion;
mod rows;
pub mod schema_text;
mod search;
mod selection;
mod statistics;
mod thrift;

pub use footer::Footer;
pub use input::{DecodedBatch, ParquetInput};
pub use rows::Rows;
pub use search::{FileSchema, TableSearch, folder_types};
pub use selection::TableSelection;
