//! What a Rust job calls to read and write Parquet.

use std::sync::Arc;

use arrow_array::RecordBatch;
use chunkmill_task::error::Result;
use chunkmill_task::formats::{Format, ParquetSupport};
use chunkmill_task::raw;
use chunkmill_task::record::{Record, RecordKind};
use chunkmill_task::typed::{self, Job, Setup};
use serde::de::DeserializeOwned;

use crate::read::{DecodedBatch, ParquetInput};
use crate::values::deserialize_rows;
use crate::write::{ParquetOutput, arrow_fields};

pub const SUPPORT: ParquetSupport = ParquetSupport {
    input: |choices| Arc::new(ParquetInput::new(choices.parquet_as_batches)),
    output: |schema, codec, memory_bytes| {
        let schema = arrow_schema::Schema::new(arrow_fields(schema));
        Ok(Box::new(ParquetOutput::new(schema.into(), codec, memory_bytes)?))
    },
};

/// Adds Parquet to a job's [`Setup`].
pub trait ParquetSetup {
    /// Lets the job read and write Parquet. A record of such a file is one row, and its bytes are that row as JSON.
    fn parquet(&mut self) -> &mut Self;

    /// Reads Parquet, and makes each record a [`batch`](ParquetRecord::batch) of rows. Such a record has no bytes.
    fn parquet_batches(&mut self) -> &mut Self;
}

impl<J: Job> ParquetSetup for Setup<'_, J> {
    fn parquet(&mut self) -> &mut Self {
        typed::input_choices(self).parquet = Some(SUPPORT);
        self
    }

    fn parquet_batches(&mut self) -> &mut Self {
        typed::input_choices(self).parquet_as_batches = true;
        self.parquet().input(Format::Parquet)
    }
}

/// Reads a [`Record`] of a Parquet file.
pub trait ParquetRecord<'a> {
    /// The row as a struct or a map, filled by the columns' names, or as a tuple. Decimals, dates and times are
    /// strings, as in JSON. Bytes and floats come as they are stored.
    fn parquet_row<T: DeserializeOwned>(&self) -> Result<T>;

    /// The rows, in a job that has called [`parquet_batches`](ParquetSetup::parquet_batches).
    fn batch(&self) -> Result<&'a RecordBatch>;

    /// The rows of [`batch`](Self::batch), each as [`parquet_row`](Self::parquet_row) would give it, but faster.
    fn parquet_rows<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        deserialize_rows(self.batch()?)
    }
}

pub fn decoded<'a>(record: &Record<'a>) -> Result<&'a DecodedBatch> {
    let columns = if let RecordKind::Columnar(columns) = raw::record_kind(record) { Some(columns) } else { None };
    Ok(columns.and_then(|columns| columns.downcast_ref()).ok_or("the job reads Parquet; pass --format parquet")?)
}

impl<'a> ParquetRecord<'a> for Record<'a> {
    fn parquet_row<T: DeserializeOwned>(&self) -> Result<T> {
        let DecodedBatch { batch, row_numbers, is_one_record } = decoded(self)?;
        let row = row_numbers.binary_search(&self.offset()).ok().filter(|_| !is_one_record);
        let row = row.ok_or("the record is a batch; see parquet_rows")?;
        Ok(deserialize_rows(&batch.slice(row, 1))?.remove(0))
    }

    fn batch(&self) -> Result<&'a RecordBatch> {
        let decoded = Some(decoded(self)?).filter(|decoded| decoded.is_one_record);
        Ok(&decoded.ok_or("the record is one row; call setup.parquet_batches() in Job::new")?.batch)
    }
}
