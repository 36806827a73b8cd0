//! CSV: where a file's table starts, where its rows end, and how files with the same columns become one table.

mod align;
mod file_start;
mod header;
mod layout;
mod output;
mod rows;
mod splits;
mod table;
mod table_output;

pub(super) use output::CsvOutput;
pub(super) use splits::CsvInput;
pub use table::CsvTableSearch;
pub use table_output::CsvRows;
