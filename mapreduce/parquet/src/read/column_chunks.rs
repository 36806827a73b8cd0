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

use super::delta_pages;
use super::footer::corrupt;
use super::page_expansion::{self, MAX_GZIP_RATIO, MAX_QUICK_CODEC_RATIO};
use super::thrift::Shape::{Bool, Int, Struct};
use super::thrift::{Shape, ThriftParser, ThriftValue};

const MAX_PAGE_BYTES: i64 = 512 << 20;
/// All fields that the library reads, so that it cannot take a header for anything else than it is taken for here.
#[rustfmt::skip]
const PAGE_HEADER: Shape = Struct(&[
    (1, Int), (2, Int), (3, Int), (4, Int), (5, Struct(&[(1, Int), (2, Int), (3, Int), (4, Int), (5, Struct(&[]))])),
    (6, Struct(&[])), (7, Struct(&[(1, Int), (2, Int), (3, Bool)])),
    (8, Struct(&[(1, Int), (2, Int), (3, Int), (4, Int), (5, Int), (6, Int), (7, Bool), (8, Struct(&[]))])),
]);
/// The encodings `DELTA_LENGTH_BYTE_ARRAY` and `DELTA_BYTE_ARRAY`.
const DELTA_STRINGS: [i64; 2] = [6, 7];

const JULIAN_DAY_OF_1970: i64 = 2_440_588;
const MAX_DAYS_IN_NANOS: i64 = i64::MAX / 86_400 / 1_000_000_000;

#[derive(Clone, Default)]
pub struct ColumnChunks {
    /// Some ranges of a file, by their starts in ascending order.
    ranges: Vec<(u64, Bytes)>,
    /// What a row takes once its entries of dictionaries are copied into it. The footer need not say.
    pub dictionary_row_bytes: u64,
}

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
        let mut chunks = Self::default();
        for range in ranges {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            file.read_exact_at(range.start, &mut bytes)?;
            chunks.ranges.push((range.start, bytes.into()));
        }
        for column in columns {
            chunks.dictionary_row_bytes += chunks.check_pages(column)?;
            if column.column_type() == Type::INT96 && int96_unit == TimeUnit::Nanosecond {
                chunks.check_int96(column)?;
            }
        }
        Ok(chunks)
    }

    /// Returns the mean size of the entries in the column's dictionary.
    fn check_pages(&self, column: &ColumnChunkMetaData) -> Result<u64, FormatError> {
        let (start, length) = column.byte_range();
        let bytes = self.get_bytes(start, length as usize).map_err(corrupt)?;
        let (mut pages, mut entry_bytes, mut has_deltas) = (ThriftParser::strict(&bytes), 0, false);
        while !pages.rest.is_empty() {
            let header = pages.message(&PAGE_HEADER)?;
            let page = pages.take(header.int(3).unwrap_or(-1) as u64)?;
            let stored = page.len() as i64;
            let (unpacked, most) = match (column.compression(), header.int(2).unwrap_or(0)) {
                (Compression::UNCOMPRESSED, _) => (stored, stored),
                (Compression::SNAPPY | Compression::LZ4 | Compression::LZ4_RAW, claimed) => {
                    (claimed, stored * MAX_QUICK_CODEC_RATIO)
                }
                (Compression::GZIP(_), claimed) => (claimed, stored * MAX_GZIP_RATIO),
                (_, claimed) => (claimed, i64::MAX),
            };
            let inner = |kind, id| header.field(kind).and_then(|inner| inner.int(id));
            let entries = inner(7, 1).unwrap_or(0);
            if unpacked > MAX_PAGE_BYTES {
                return Err(FormatError("it has a page of more than 512 MiB, which is the limit".into()));
            }
            if !(0..=most).contains(&unpacked) || !(0..=unpacked * 8 / least_value_bits(column) + 2).contains(&entries)
            {
                return Err(claims_too_much(column));
            }
            // In a page of version 2, the levels are not compressed, and the values need not be.
            let levels = inner(8, 5).unwrap_or(0).saturating_add(inner(8, 6).unwrap_or(0));
            let is_plain = matches!(header.field(8).and_then(|inner| inner.field(7)), Some(ThriftValue::Bool(false)));
            if !(0..=stored.min(unpacked)).contains(&levels) {
                return Err(claims_too_much(column));
            }
            let (packed, claimed) = (&page[levels as usize..], (unpacked - levels) as u64);
            if !is_plain
                && claimed > 0
                && page_expansion::exceeds(column.compression(), packed, claimed, MAX_PAGE_BYTES)
            {
                return Err(corrupt(format_args!("a page of {} expands beyond its stated size", column.column_path())));
            }
            entry_bytes = entry_bytes.max(unpacked.checked_div(entries).unwrap_or(0) as u64);
            has_deltas |= [inner(5, 2), inner(8, 4)].iter().flatten().any(|encoding| DELTA_STRINGS.contains(encoding));
        }
        if has_deltas {
            for page in SerializedPageReader::new(Arc::new(self.clone()), column, 0, None).map_err(corrupt)? {
                let page = page.map_err(corrupt)?;
                delta_pages::check(&page, column.column_descr()).ok_or_else(|| claims_too_much(column))?;
            }
        }
        Ok(entry_bytes)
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
        let range = self.ranges[..self.ranges.partition_point(|(own, _)| *own <= start)].last();
        let range = range.filter(|(own, bytes)| start - own <= bytes.len() as u64).ok_or_else(outside)?;
        Ok(range.1.slice((start - range.0) as usize..))
    }
}

/// The least that a value takes in the plain encoding.
fn least_value_bits(column: &ColumnChunkMetaData) -> i64 {
    match column.column_type() {
        Type::BOOLEAN => 1,
        Type::INT32 | Type::FLOAT | Type::BYTE_ARRAY => 32,
        Type::INT64 | Type::DOUBLE | Type::INT96 => 64,
        Type::FIXED_LEN_BYTE_ARRAY => 8 * i64::from(column.column_descr().type_length().max(1)),
    }
}

fn claims_too_much(column: &ColumnChunkMetaData) -> FormatError {
    corrupt(format_args!("a page of {} claims more than it can hold", column.column_path()))
}

fn outside() -> ParquetError {
    ParquetError::EOF("a page lies outside its column".into())
}

impl Length for ColumnChunks {
    fn len(&self) -> u64 {
        self.ranges.last().map_or(0, |(start, bytes)| start + bytes.len() as u64)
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

#[cfg(test)]
mod tests {
    use arrow_array::{ArrayRef, RecordBatch, StringArray};
    use parquet::arrow::ArrowWriter;
    use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder, WriterVersion};

    use super::*;
    use crate::read::{Footer, Rows, TableSelection};

    fn file_of(texts: Vec<&str>, properties: WriterPropertiesBuilder) -> Vec<u8> {
        let batch = RecordBatch::try_from_iter([("a", Arc::new(StringArray::from(texts)) as ArrayRef)]).unwrap();
        let properties = properties.set_statistics_enabled(EnabledStatistics::None).build();
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
        writer.write(&batch).and_then(|()| writer.into_inner()).unwrap()
    }

    /// The number of rows in the first batch, or the error.
    fn first_batch(bytes: Vec<u8>) -> Result<usize, String> {
        let file = InputFile::new("in", Arc::new(bytes));
        let footer = Footer::read(&file).unwrap();
        let selection = TableSelection::new(footer.schema.clone(), &Default::default()).unwrap();
        let batch = Rows::open(&file, footer, 0..file.size(), selection.into()).unwrap().next_batch();
        batch.map(|batch| batch.unwrap().0.num_rows()).map_err(|error| error.to_string())
    }

    /// Overwrites the bytes from the first occurrence of `old` on.
    fn overwritten(mut bytes: Vec<u8>, old: &[u8], new: &[u8]) -> Vec<u8> {
        let start = bytes.windows(old.len()).position(|window| window == old).unwrap();
        bytes[start..][..new.len()].copy_from_slice(new);
        bytes
    }

    #[test]
    fn a_page_that_claims_more_values_than_it_has_is_refused() {
        let text = "abcdefghijklmnop";
        let plain = file_of(vec![text], WriterProperties::builder());
        // The dictionary's header, with its number of entries: too many, and then under another type of Thrift's.
        let claimed = first_batch(overwritten(plain.clone(), b"\x4c\x15\x02", b"\x4c\x15\x20"));
        assert!(claimed.unwrap_err().contains("claims more"));
        let hidden = first_batch(overwritten(plain, b"\x4c\x15\x02", b"\x4c\x13\x20"));
        assert!(hidden.unwrap_err().contains("metadata is corrupt"));

        let second = WriterProperties::builder().set_writer_version(WriterVersion::PARQUET_2_0);
        let deltas = file_of(vec![text], second.set_dictionary_enabled(false));
        assert_eq!(first_batch(deltas.clone()), Ok(1));
        // The headers of the lengths of the prefixes and of the suffixes.
        for header in [b"\x80\x01\x04\x01\x00", b"\x80\x01\x04\x01\x20"] {
            let huge = overwritten(deltas.clone(), header, b"\x80\x01\x04\xff\xff\xff\xff\xff\xff\x01\0");
            assert!(first_batch(huge).unwrap_err().contains("claims more"));
        }
    }

    #[test]
    fn a_page_is_not_expanded_beyond_its_stated_size() {
        // It is so random that its gzip could hold more than the limit of a page.
        let mut random = fastrand::Rng::with_seed(1);
        let text = String::from_iter((0..800_000).map(|_| random.alphanumeric()));
        for codec in [Compression::GZIP(Default::default()), Compression::BROTLI(Default::default())] {
            for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
                let properties = WriterProperties::builder().set_compression(codec).set_writer_version(version);
                let mut file = file_of(vec![&text], properties.set_dictionary_enabled(false));
                assert_eq!(first_batch(file.clone()), Ok(1));
                // After the magic and the page's type comes its size, whose third byte counts 8 KiB.
                assert_eq!((file[6], file[9]), (0x15, (800_000 >> 13) as u8));
                file[9] = 1;
                assert!(first_batch(file).unwrap_err().contains("expands beyond"), "{codec} {version:?}");
            }
        }
    }

    #[test]
    fn a_batch_of_long_values_from_a_dictionary_has_few_rows() {
        let text = "x".repeat(100_000);
        assert_eq!(first_batch(file_of(vec![&text; 200], WriterProperties::builder())), Ok(20));
    }
}
