//! Fetches the needed columns of one row group, and checks their pages before the library allocates what they claim.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::TimeUnit;
use bytes::{Buf, Bytes};
use chunkmill_task::error::{FormatError, Result};
use chunkmill_task::file::InputFile;
use chunkmill_task::table::ColumnError;
use parquet::basic::{Compression, Type};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::Int96Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length, SerializedPageReader};

use super::footer::corrupt;
use super::thrift::Shape::{Int, Struct};
use super::thrift::{Shape, ThriftParser};

const MAX_PAGE_BYTES: i64 = 512 << 20;
/// Snappy and LZ4 cannot shrink anything more than this.
const MAX_QUICK_CODEC_RATIO: i64 = 256;
/// The sizes before and after compression, and a dictionary's number of values.
const PAGE_HEADER: Shape = Struct(&[(2, Int), (3, Int), (7, Struct(&[(1, Int)]))]);

const JULIAN_DAY_OF_1970: i64 = 2_440_588;
const MAX_DAYS_IN_NANOS: i64 = i64::MAX / 86_400 / 1_000_000_000;

/// Some ranges of a file, by their starts in ascending order.
#[derive(Clone)]
pub struct ColumnChunks(Vec<(u64, Bytes)>);

impl ColumnChunks {
    pub fn fetch(file: &InputFile, columns: &[&ColumnChunkMetaData], int96_unit: TimeUnit) -> Result<Self> {
        let mut ranges: Vec<Range<u64>> =
            columns.iter().map(|it| it.byte_range()).map(|it| it.0..it.0 + it.1).collect();
        ranges.sort_by_key(|range| range.start);
        // Neighbours are fetched in one request.
        ranges.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            earlier.end = if touches { earlier.end.max(later.end) } else { earlier.end };
            touches
        });
        let mut chunks = Self(Vec::new());
        for range in ranges {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            file.read_exact_at(range.start, &mut bytes)?;
            chunks.0.push((range.start, bytes.into()));
        }
        for column in columns {
            chunks.check_pages(column)?;
            if column.column_type() == Type::INT96 && int96_unit == TimeUnit::Nanosecond {
                chunks.check_int96(column)?;
            }
        }
        Ok(chunks)
    }

    fn check_pages(&self, column: &ColumnChunkMetaData) -> Result<(), FormatError> {
        let (start, length) = column.byte_range();
        let bytes = self.get_bytes(start, length as usize).map_err(corrupt)?;
        let mut pages = ThriftParser::new(&bytes);
        while !pages.rest.is_empty() {
            let header = pages.message(&PAGE_HEADER)?;
            let stored = pages.take(header.int(3).unwrap_or(-1) as u64)?.len() as i64;
            let unpacked = header.int(2).unwrap_or(0);
            let most = match column.compression() {
                Compression::SNAPPY | Compression::LZ4 | Compression::LZ4_RAW => stored * MAX_QUICK_CODEC_RATIO,
                _ => i64::MAX,
            };
            let entries = header.field(7).and_then(|dictionary| dictionary.int(1)).unwrap_or(0);
            if unpacked > MAX_PAGE_BYTES {
                return Err(FormatError("it has a page of more than 512 MiB, which is the limit".into()));
            }
            if !(0..=most).contains(&unpacked) || !(0..=unpacked + 2).contains(&entries) {
                return Err(corrupt(format_args!("a page of {} claims more than it can hold", column.column_path())));
            }
        }
        Ok(())
    }

    /// The library lets a timestamp wrap around if nanoseconds cannot count that far.
    fn check_int96(&self, column: &ColumnChunkMetaData) -> Result {
        let pages = SerializedPageReader::new(Arc::new(self.clone()), column, 0, None).map_err(corrupt)?;
        let mut reader = ColumnReaderImpl::<Int96Type>::new(column.column_descr_ptr(), Box::new(pages));
        loop {
            let (mut definitions, mut repetitions, mut values) = (Vec::new(), Vec::new(), Vec::new());
            let read = reader.read_records(4096, Some(&mut definitions), Some(&mut repetitions), &mut values);
            if read.map_err(corrupt)?.2 == 0 {
                return Ok(());
            }
            let is_beyond = |day: u32| (i64::from(day as i32) - JULIAN_DAY_OF_1970).abs() >= MAX_DAYS_IN_NANOS;
            if values.iter().any(|value| is_beyond(value.data()[2])) {
                let problem = "has an INT96 timestamp outside the years 1678 to 2261; leave it out with --columns";
                return Err(ColumnError::new(problem).within(&column.column_path().string()).into());
            }
        }
    }

    fn bytes_from(&self, start: u64) -> Result<Bytes, ParquetError> {
        let range = self.0[..self.0.partition_point(|(own, _)| *own <= start)].last();
        let range = range.filter(|(own, bytes)| start - own <= bytes.len() as u64).ok_or_else(outside)?;
        Ok(range.1.slice((start - range.0) as usize..))
    }
}

fn outside() -> ParquetError {
    ParquetError::EOF("a page lies outside its column".into())
}

impl Length for ColumnChunks {
    fn len(&self) -> u64 {
        self.0.last().map_or(0, |(start, bytes)| start + bytes.len() as u64)
    }
}

impl ChunkReader for ColumnChunks {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.bytes_from(start).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Some(self.bytes_from(start)?)
            .filter(|bytes| length <= bytes.len())
            .map(|bytes| bytes.slice(..length))
            .ok_or_else(outside)
    }
}
