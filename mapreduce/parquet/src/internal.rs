//! What Chunkmill's own programs use. It may change with any release.

use chunkmill_task::job_registry::JobRegistry;

pub use crate::convert::CONVERT;
pub use crate::job::{SUPPORT, decoded as decoded_batch};
pub use crate::read::{FileSchema, TableSearch, TableSelection, folder_types, schema_text};
pub use crate::show::{ColumnSummary, FileSummary, write_rows};
pub use crate::values::{
    ArrayBuilder, Cell, Column, JSON_EXTENSION, Scalar, conform, nanos_per, plain_type, unite_fields,
};
pub use crate::write::{ParquetOutput, arrow_fields, compression, pack_batch};
use crate::{convert, job};

/// Lets a program's jobs read and write Parquet, and adds the job `convert`.
pub fn register(jobs: JobRegistry) -> JobRegistry {
    jobs.with_parquet(job::SUPPORT).raw_job(CONVERT, convert::new_job)
}
