//! Rust jobs over Parquet files, and what becomes of damaged ones.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, BinaryArray, Float64Array, Int64Array, ListArray, RecordBatch, StringArray};
use chunkmill_job::{Emitter, Format, Job, Output, Record, Result, Setup, Trial, Values};
use chunkmill_parquet::internal::{FileSummary, write_rows};
use chunkmill_parquet::{ParquetRecord, ParquetSetup};
use chunkmill_task::file::InputFile;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde::{Deserialize, Serialize};

/// So many rows, in row groups of 100.
fn sample(rows: i64) -> Vec<u8> {
    let columns: [(&str, ArrayRef); 5] = [
        ("id", Arc::new(Int64Array::from_iter_values(0..rows))),
        ("name", Arc::new(StringArray::from_iter((0..rows).map(|row| (row % 2 == 0).then_some("even"))))),
        ("ratio", Arc::new(Float64Array::from_iter_values((0..rows).map(|row| 1.0 / row as f64)))),
        ("raw", Arc::new(BinaryArray::from_iter_values((0..rows).map(|row| [255, row as u8])))),
        ("tags", Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>((0..rows).map(|row| Some([Some(row)]))))),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let properties =
        WriterProperties::builder().set_max_row_group_row_count(Some(100)).set_compression(Compression::SNAPPY);
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn shown(bytes: Vec<u8>) -> Result<String> {
    let mut lines = Vec::new();
    write_rows(&InputFile::new("in", Arc::new(bytes)), u64::MAX, &mut lines)?;
    Ok(String::from_utf8(lines)?)
}

#[derive(Deserialize)]
struct Row {
    id: i64,
    name: Option<String>,
    ratio: f64,
    raw: Vec<u8>,
    tags: Vec<i64>,
}

#[derive(Serialize)]
struct Total {
    name: String,
    total: i64,
}

struct Totals;

impl Job for Totals {
    type Key<'a> = &'a str;
    type Value = i64;

    fn new(setup: &mut Setup<Self>) -> Result<Self> {
        setup.parquet().input(Format::Parquet).output(Format::Parquet);
        Ok(Self)
    }

    fn map(&mut self, record: Record, out: &mut Emitter<Self>) -> Result {
        let Row { id, name, ratio, raw, tags } = record.parquet_row()?;
        assert_eq!((record.offset(), ratio, raw, tags), (id as u64, 1.0 / id as f64, vec![255, id as u8], vec![id]));
        out.emit(name.as_deref().unwrap_or("odd"), id);
        Ok(())
    }

    fn reduce(&mut self, name: &str, ids: Values<i64>, out: &mut Output) -> Result {
        out.write((), Total { name: name.into(), total: ids.sum() })
    }
}

#[test]
fn a_job_reads_each_row_once_however_the_file_is_split() {
    for split_bytes in [1, 5000, 1 << 20] {
        let results = Trial::of::<Totals>().file("in", sample(450)).split_bytes(split_bytes).run().unwrap();
        let table = shown(results.file("part-00000.parquet").unwrap().to_vec()).unwrap();
        assert_eq!(table, "{\"name\":\"even\",\"total\":50400}\n{\"name\":\"odd\",\"total\":50625}\n");
    }
}

struct BatchSums;

impl Job for BatchSums {
    type Key<'a> = u64;
    type Value = i64;

    fn new(setup: &mut Setup<Self>) -> Result<Self> {
        setup.parquet_batches();
        Ok(Self)
    }

    fn map(&mut self, record: Record, out: &mut Emitter<Self>) -> Result {
        let sum: i64 = record.batch()?["id"].as_primitive::<Int64Type>().values().iter().sum();
        assert_eq!(record.parquet_rows::<Row>()?.iter().map(|row| row.id).sum::<i64>(), sum);
        out.emit(record.offset(), sum);
        Ok(())
    }
}

#[test]
fn a_job_reads_batches_and_its_rows_are_counted() {
    let results = Trial::of::<BatchSums>().file("in", sample(150)).run().unwrap();
    assert_eq!((results.text().as_str(), results.counter("task", "map_input_records")), ("0\t4950\n100\t6225\n", 150));
}

/// A file of nothing but this footer.
fn with_footer(footer: &[&[u8]]) -> Vec<u8> {
    let footer = footer.concat();
    [b"PAR1", &footer[..], &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat()
}

#[test]
fn a_hostile_footer_is_refused() {
    // The version, then the header of a schema with 16,384 elements.
    let schema = b"\x15\x02\x19\xfc\x80\x80\x01";
    let (group, leaf) = (b"\x35\x00\x18\x01g\x15\x02\x00", b"\x15\x02\x25\x00\x18\x01a\x00");
    let long_root = [&b"\x48\x80\x80\x40"[..], &[b'n'; 1 << 20], b"\x15\xfe\xff\x01\x00"].concat();
    let cases = [
        (b"PAR1\xff\xff\xff\x7fPAR1".to_vec(), "longer than the file"),
        (sample(10)[..500].to_vec(), "cut short"),
        (with_footer(&[b"\x15\x02\x19\xfc\xff\xff\xff\xff\x07"]), "corrupt"),
        (with_footer(&[b"\x15\x02\x39\xfc\x80\x80\x80\x04", &vec![0; 8 << 20], b"\0"]), "which is the limit"),
        (with_footer(&[b"\xfc", &vec![0x1c; 1 << 20]]), "corrupt"),
        (with_footer(&[schema, &group.repeat(16_383), leaf, b"\0"]), "nests more than"),
        (with_footer(&[schema, &long_root, &leaf.repeat(16_383), b"\0"]), "over the limits"),
        // A schema that is passed off as a string is dropped, and never reaches the library.
        (with_footer(&[b"\x15\x02\x18\xfc\x80\x01", &group.repeat(2063), b"\0\0\0\0\0"]), "cannot be read as Parquet"),
    ];
    for (bytes, words) in cases {
        let error = FileSummary::read(&InputFile::new("in", Arc::new(bytes))).err().unwrap().to_string();
        assert!(error.contains(words), "{error} lacks {words}");
    }
}

#[test]
fn a_damaged_file_gives_an_error_or_as_many_rows() {
    let (whole, mut refused) = (sample(20), 0);
    for seed in 0..1500 {
        let (mut rng, mut bytes) = (fastrand::Rng::with_seed(seed), whole.clone());
        bytes[rng.usize(..whole.len())] = rng.u8(..);
        match shown(bytes) {
            Ok(lines) => assert_eq!(lines.lines().count(), 20, "seed {seed}"),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 100, "only {refused} were refused");
}
