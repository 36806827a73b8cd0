//! Converts a Streaming job's keys and values to shuffle records and back, and writes them to part files.
//!
//! A shuffle record has sort bytes and a payload. With the default comparator, those are the key and the value. With
//! any other, the sort bytes are an encoding of the key, and the payload is the key's length, the key and the value.

use chunkmill_task::error::Result;
use chunkmill_task::output::Output;
use chunkmill_task::raw;
use chunkmill_task::raw::MapSink;
use chunkmill_task::shuffle::{ReduceInput, ShuffleRecord};

use super::order;
use super::partition::{self, HadoopPartitioner};
use super::rules::{Join, Rules};

const PART_BATCH_BYTES: usize = 64 << 10;

#[inline]
pub fn partition_of(rules: &Rules, key: &[u8], partitions: u32) -> u32 {
    if rules.offset_keys && rules.partitioner == HadoopPartitioner::Bytes {
        // The hash of a LongWritable is its low half.
        return partition::of_hash(offset(key) as i32, partitions);
    }
    rules.partitioner.partition(key, partitions)
}

fn offset(digits: &[u8]) -> u64 {
    str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()).unwrap_or(0)
}

#[inline]
fn in_byte_order(rules: &Rules) -> bool {
    rules.order.is_none() && !rules.offset_keys
}

pub struct PairEmitter<'a> {
    rules: &'a Rules,
    sort: Vec<u8>,
    payload: Vec<u8>,
}

impl<'a> PairEmitter<'a> {
    pub fn new(rules: &'a Rules) -> Self {
        Self { rules, sort: Vec::new(), payload: Vec::new() }
    }

    #[inline]
    pub fn emit(&mut self, partition: u32, key: &[u8], value: &[u8], sink: &mut MapSink) -> Result {
        if in_byte_order(self.rules) {
            return sink.emit(partition, key, key.len(), value);
        }
        self.sort.clear();
        match &self.rules.order {
            Some(fields) => order::encode(fields, key, &mut self.sort),
            None => self.sort.extend_from_slice(&offset(key).to_be_bytes()),
        }
        self.payload.clear();
        self.payload.extend_from_slice(&u32::try_from(key.len())?.to_le_bytes());
        self.payload.extend_from_slice(key);
        self.payload.extend_from_slice(value);
        sink.emit(partition, &self.sort, self.sort.len(), &self.payload)
    }
}

#[inline]
pub fn unpack<'a>(rules: &Rules, record: ShuffleRecord<'a>) -> (&'a [u8], &'a [u8]) {
    if in_byte_order(rules) { (record.sort, record.payload) } else { split_payload(record.payload) }
}

#[inline]
fn split_payload(payload: &[u8]) -> (&[u8], &[u8]) {
    let parts = payload.split_first_chunk();
    parts.and_then(|(&length, rest)| rest.split_at_checked(u32::from_le_bytes(length) as usize)).unwrap_or_default()
}

/// Makes the job's skew report show keys as the mapper printed them.
pub fn show_keys(rules: &Rules, input: &mut ReduceInput) {
    if !in_byte_order(rules) {
        input.show_keys_with(|record| String::from_utf8_lossy(split_payload(record.payload).0).into_owned());
    }
}

/// A part file. If the job has no output, what is written is discarded.
pub struct PartFile<'a> {
    join: &'a Join,
    lines: Vec<u8>,
    output: Option<&'a mut Output>,
}

impl<'a> PartFile<'a> {
    pub fn new(join: &'a Join, output: Option<&'a mut Output>) -> Self {
        Self { join, lines: Vec::new(), output }
    }

    #[inline]
    pub fn write(&mut self, key: &[u8], value: &[u8]) -> Result {
        self.join.push_line(key, value, &mut self.lines);
        if self.lines.len() >= PART_BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result {
        if let Some(output) = &mut self.output
            && !self.lines.is_empty()
        {
            raw::write_lines(output, &self.lines)?;
        }
        self.lines.clear();
        Ok(())
    }
}
