//! Parquet's footers and pages. Each is mutated within a file that is otherwise whole, so that the damage gets past the
//! checks of lengths and offsets.

use std::sync::Arc;

use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::{ArrayRef, BooleanArray, Decimal128Array, DictionaryArray, ListArray, RecordBatch, StringArray};
use chunkmill_fuzz::Fuzz;
use chunkmill_parquet::internal::write_rows;
use chunkmill_task::file::InputFile;
use parquet::arrow::arrow_writer::{ArrowWriter, ArrowWriterOptions};
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder, WriterVersion};

use crate::Parser;

/// The limit on the fixed lengths in one row.
const ROW_BYTES: usize = 256 << 20;

pub fn parsers() -> Vec<Parser> {
    let first =
        || WriterProperties::builder().set_offset_index_disabled(true).set_statistics_enabled(EnabledStatistics::Chunk);
    let second = || first().set_writer_version(WriterVersion::PARQUET_2_0).set_dictionary_enabled(false);
    let lengths =
        first().set_dictionary_enabled(false).set_column_encoding("text".into(), Encoding::DELTA_LENGTH_BYTE_ARRAY);
    let all_pages = [first(), second(), lengths, first().set_compression(Compression::SNAPPY)];
    let footers = [footer(sample(first(), true)), footer(sample(second(), false))];
    footers.into_iter().chain(all_pages.map(|properties| pages(sample(properties, false)))).collect()
}

/// A file's pages and its footer.
fn sample(properties: WriterPropertiesBuilder, has_arrow_schema: bool) -> (Vec<u8>, Vec<u8>) {
    let lists = [Some(vec![Some(1), None, Some(9)]), None, Some(vec![])];
    let columns: [(&str, ArrayRef); 5] = [
        ("text", Arc::new(StringArray::from(vec![Some("one"), None, Some("onerous")]))),
        ("list", Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists))),
        ("flag", Arc::new(BooleanArray::from(vec![true, false, true]))),
        ("amount", Arc::new(Decimal128Array::from(vec![1, -1, 1 << 70]))),
        ("kind", Arc::new(DictionaryArray::<Int32Type>::from_iter(["a", "b", "a"]))),
    ];
    let batch = RecordBatch::try_from_iter(columns).expect("the columns are equally long");
    let options =
        ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(!has_arrow_schema);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), batch.schema(), options).expect("it is in memory");
    let file = writer.write(&batch).and_then(|()| writer.into_inner()).expect("it is in memory");
    let (rest, tail) = file.split_at(file.len() - 8);
    let length = u32::from_le_bytes(*tail.first_chunk().expect("it has 8 bytes"));
    let (pages, footer) = rest[4..].split_at(rest.len() - 4 - length as usize);
    (pages.to_vec(), footer.to_vec())
}

fn footer((pages, footer): (Vec<u8>, Vec<u8>)) -> Parser {
    Parser::bytes(Fuzz::cases(1000).allocating(ROW_BYTES), &[footer], move |footer| shows(&pages, footer))
}

fn pages((pages, footer): (Vec<u8>, Vec<u8>)) -> Parser {
    let length = pages.len();
    Parser::bytes(Fuzz::cases(1000), &[pages], move |pages| {
        let mut pages = pages.to_vec();
        pages.resize(length, 0);
        shows(&pages, &footer)
    })
}

/// Whatever is shown is JSON.
fn shows(pages: &[u8], footer: &[u8]) -> bool {
    let file = [b"PAR1", pages, footer, &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat();
    let mut rows = Vec::new();
    let shown = write_rows(&InputFile::new("in", Arc::new(file)), 100, &mut rows);
    for row in rows.split_inclusive(|&byte| byte == b'\n') {
        assert!(chunkmill_task::table::json::validate(row).is_ok(), "{}", row.escape_ascii());
    }
    shown.is_ok()
}
