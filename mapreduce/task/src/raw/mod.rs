//! The untyped layer under [`Job`](crate::typed::Job), for jobs that drive their own loops over bytes.

mod access;
mod group_cursor;
mod job;
mod map_sink;

pub use crate::cpu::{huge_vec, prefetch};
pub use access::{
    block_start, counter_totals, csv_columns, csv_options, each_file_work, for_each_record, holds_kv_pairs,
    mark_overflowed, next_in_group, open_next_file, range_partitioner, record_count, record_kind, share_memory,
    shared_progress, skip_file, table_options, table_writer, task_spec, write_encoded, write_lines,
    write_record_as_row, write_record_as_text,
};
pub use group_cursor::GroupCursor;
pub use job::{JobSetup, NewJob, RawJob};
pub use map_sink::{MapSink, RunCombiner};
