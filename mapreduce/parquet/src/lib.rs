//! Parquet for Chunkmill's jobs. It is a crate of its own, so that a job that does not use it does not build Arrow.
//!
//! A job that is written with `chunkmill-job` calls a method of [`ParquetSetup`] in `Job::new`, and reads its records
//! with [`ParquetRecord`].
//!
//! ```
//! use chunkmill_job::{Emitter, Format, Job, Output, Record, Result, Setup, Values};
//! use chunkmill_parquet::{ParquetRecord, ParquetSetup};
//!
//! #[derive(serde::Deserialize)]
//! struct Sale {
//!     item: String,
//!     qty: i64,
//! }
//!
//! struct Totals;
//!
//! impl Job for Totals {
//!     type Key<'a> = &'a str;
//!     type Value = i64;
//!
//!     fn new(setup: &mut Setup<Self>) -> Result<Self> {
//!         setup.parquet().input(Format::Parquet).output(Format::Parquet);
//!         Ok(Self)
//!     }
//!
//!     fn map(&mut self, record: Record, out: &mut Emitter<Self>) -> Result {
//!         let sale: Sale = record.parquet_row()?;
//!         out.emit(&sale.item, sale.qty);
//!         Ok(())
//!     }
//!
//!     fn reduce(&mut self, item: &str, quantities: Values<i64>, out: &mut Output) -> Result {
//!         out.write(item, quantities.sum::<i64>())
//!     }
//! }
//! ```

mod annotations;
mod convert;
pub mod internal;
mod job;
mod narrow_dictionaries;
mod read;
mod show;
mod values;
mod write;

pub use job::{ParquetRecord, ParquetSetup};
/// The Arrow crates whose types a [`batch`](ParquetRecord::batch) has.
pub use {arrow_array, arrow_schema};
