//! What a raw job may do with the types that `chunkmill-job` exports. These are functions, because methods would become
//! a part of the stable API.

use super::map_sink::MapSink;
use crate::error::Result;
use crate::file::InputFile;
use crate::formats::{CsvOptions, TableOptions};
use crate::input::MapInput;
use crate::output::{Output, TableWriter};
use crate::protocol::Work;
use crate::protocol::{
    Counters, EachFileWork, Fault, Phase, SharedProgress, SkippedRecord, TaskRequest, TaskSpec, WorkerReply,
};
use crate::record::{Block, Record, RecordKind};
use crate::shuffle::{RangePartitioner, ReduceInput, ShuffleRecord};
use crate::table::json::for_each_column;
use crate::task::{Counter, Task};
use crate::value::render;

/// What the worker has assigned to the task.
#[inline]
pub fn task_spec(task: &Task) -> &TaskSpec {
    task.spec()
}

/// Where the task leaves its position for its worker.
#[inline]
pub fn shared_progress(task: &Task) -> &SharedProgress {
    task.shared_progress()
}

/// The job's CSV options. The first call asks the worker.
pub fn csv_options(task: &Task) -> Result<&CsvOptions, Fault> {
    task.csv_options()
}

/// The names that the rows of the job's CSV input have as JSON, if its files share a header.
pub fn csv_columns(task: &Task) -> Result<Option<Vec<String>>> {
    let Some(table) = &task.csv_options()?.table else { return Ok(None) };
    let mut names = Vec::new();
    for_each_column(&table.header_as_row()?, |name, _| {
        names.push(name.to_owned());
        Ok(())
    })?;
    Ok(Some(names))
}

/// Asks the worker for the names of a map's files under `--each-file`.
pub fn each_file_work(task: &Task) -> Result<EachFileWork, Fault> {
    match task.ask(TaskRequest::EachFileWork)? {
        (WorkerReply::Json(json), _) => serde_json::from_str(&json).map_err(|_| task.fail(Fault::Worker)),
        _ => Err(task.fail(Fault::Worker)),
    }
}

/// Reports that the file of this file split is left out.
pub fn skip_file(task: &Task, file_split: u32, cause: String) {
    task.note_skipped(SkippedRecord::File { file_split, cause });
}

/// The task's counters so far.
pub fn counter_totals(task: &Task) -> Counters {
    task.counter_totals()
}

/// Fails the job as if the counter had overflowed, for an amount that itself does not fit in 64 bits.
pub fn mark_overflowed(counter: &Counter) {
    counter.overflow();
}

/// The number of records in the block.
pub fn record_count(block: &Block) -> usize {
    match block.batch.spans {
        [] => memchr::memchr_iter(b'\n', block).count(),
        spans => spans.len(),
    }
}

/// Whether the block's records are typed pairs, and not text.
#[inline]
pub fn holds_kv_pairs(block: &Block) -> bool {
    matches!(block.batch.origin.kind, RecordKind::KvPair)
}

/// Appends a record as it is, or a typed pair as `key TAB value`.
#[inline]
pub fn write_record_as_text(record: &Record, out: &mut Vec<u8>) -> Result {
    record.write_text(out)
}

/// Writes whole lines of text as they are.
#[inline]
pub fn write_lines(output: &mut Output, lines: &[u8]) -> Result {
    output.lines(lines)
}

/// The job's options for tables. The first call asks the worker.
pub fn table_options(task: &Task) -> Result<&TableOptions, Fault> {
    task.table_options()
}

/// Where rows go, if the job writes a table.
pub fn table_writer(output: &mut Output) -> Option<&mut TableWriter> {
    output.table.as_deref_mut()
}

/// What the record's bytes mean.
pub fn record_kind<'a>(record: &Record<'a>) -> &'a RecordKind {
    record.kind()
}

/// Appends a CSV row or a typed pair as a JSON object, and any other record as it is.
pub fn write_record_as_row(record: &Record, out: &mut Vec<u8>) -> Result {
    match record.kind() {
        RecordKind::CsvRow(schema) => schema.write_json(record, out),
        RecordKind::KvPair => render::json_row(record, out),
        _ => record.write_text(out),
    }
}

/// Calls `visit` with each record of a block, and leaves its position where the worker finds it after a failure.
pub fn for_each_record(task: &Task, block: Block, mut visit: impl FnMut(Record) -> Result) -> Result {
    let shared_progress = task.shared_progress();
    shared_progress.set_phase(Phase::Record);
    for (number, record) in (block.number..).zip(block.records()) {
        shared_progress.set_record(number, block.file_split, record.offset());
        visit(record)?;
    }
    shared_progress.set_phase(Phase::Engine);
    Ok(())
}

/// The index of the block's file split, and the number of its first record within the task.
pub fn block_start(block: &Block) -> (u32, u64) {
    (block.file_split, block.number)
}

/// Moves to the next file, counts it as one record, and opens it as it is stored.
pub fn open_next_file(input: &mut MapInput) -> Result<Option<InputFile>> {
    Ok(input.next_whole_file()?.map(|(index, _)| input.open_file(index)))
}

/// Halves the sink's memory, and returns the size of the other half, which is the job's to combine in.
pub fn share_memory(sink: &mut MapSink) -> usize {
    sink.share_memory()
}

/// Finds the partition of a key in a job whose partitions are ranges. A sample has only one.
pub fn range_partitioner(task: &Task) -> impl Fn(&[u8]) -> u32 + use<> {
    let boundaries = if let Work::Map(work) = &task.spec().work { work.boundaries.clone() } else { Vec::new() };
    let ranges = RangePartitioner::new(boundaries);
    move |group| ranges.partition(group)
}

/// The next record of the group that a [`GroupCursor`](super::GroupCursor) has opened.
#[inline]
pub fn next_in_group(input: &mut ReduceInput) -> Result<Option<ShuffleRecord<'_>>> {
    Ok(input.next_in_group()?)
}

/// Writes bytes that hold so many records in the job's own encoding. The job has neither folders nor a table.
#[inline]
pub fn write_encoded(output: &mut Output, bytes: &[u8], records: usize) -> Result {
    output.encoded(bytes, records)
}
