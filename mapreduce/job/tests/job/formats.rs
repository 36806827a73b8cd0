//! Compressed files, encodings, typed records and options that do not go together.

use std::collections::BTreeMap;

use chunkmill_job::{Emitter, Format, Frame, Job, MAX_RECORD_BYTES, Reader, Record, Result, Setup};
use chunkmill_task::in_memory::InMemoryJob;
use chunkmill_task::protocol::Codec;

use crate::{failure, records};

const CODECS: [Codec; 6] = [Codec::Deflate, Codec::Gzip, Codec::Zstd, Codec::Bzip2, Codec::Xz, Codec::Lz4];

/// A compressed file that holds `0 TAB line LF`.
fn packed(codec: Codec, line: &str) -> Vec<u8> {
    let results = records(|_| ()).file("in", line).options(|setup| setup.output.compress = Some(codec)).run().unwrap();
    results.file(&format!("part-00000.{}", codec.extension())).unwrap().to_vec()
}

#[test]
fn every_member_is_read_whatever_the_case_of_the_extension() {
    for codec in CODECS {
        let file = [packed(codec, "a"), packed(codec, ""), packed(codec, "b")].concat();
        let path = format!("in.{}", codec.extension().to_uppercase());
        let trial = records(|_| ()).file(&path, file).file(&format!("zero.{path}"), "").split_bytes(5);
        assert_eq!(trial.run().unwrap().text(), "0\t0\\ta\n4\t0\\tb\n");
    }
}

#[test]
fn the_content_says_how_a_file_is_packed() {
    for &codec in &CODECS[1..] {
        for (path, split_bytes) in [("in", 5), ("in.log.gz-20260131", 1 << 20), ("misnamed.zst", 5)] {
            let trial = records(|_| ()).file(path, packed(codec, "a")).split_bytes(split_bytes);
            assert_eq!(trial.run().unwrap().text(), "0\t0\\ta\n", "{codec:?} as {path}");
        }
        let unpacked = records(|_| ()).file(&format!("in.{}", codec.extension()), "plain\n");
        assert_eq!(unpacked.run().unwrap().text(), "0\tplain\n");
        let wrap = |bytes: Vec<u8>| zstd::encode_all(&bytes[..], 1).unwrap();
        assert_eq!(records(|_| ()).file("in.zst", wrap(packed(codec, "a"))).run().unwrap().text(), "0\t0\\ta\n");
        let deep = (0..9).fold(packed(codec, "a"), |bytes, _| wrap(bytes));
        assert!(failure(records(|_| ()).file("in", deep)).contains("packed more than 8 times"));
    }
}

#[test]
fn one_json_document_is_not_json_lines() {
    let long = format!("[\n{}{{}}]", "{\"a\": 1},\n".repeat(1000));
    for split_bytes in [7, 1 << 20] {
        let read =
            |file: &str| records(|input| input.format = Some(Format::Jsonl)).file("in", file).split_bytes(split_bytes);
        for array in ["[\n  {\"a\": 1},\n  {\"a\": 2}\n]\n", "\u{feff}[1,\r\n2]", "[{\"a\":1},{\"a\":2}]\n\n", &long] {
            assert!(failure(read(array)).starts_with("cannot read in: it is one JSON array"), "{array}");
        }
        assert!(failure(read("{\n  \"a\": 1\n}\n")).contains("span several lines"));
        for array in ["[1,2]\n".to_owned(), format!("[\"{}\",\n2]", "a".repeat(5000))] {
            assert!(failure(read(&array)).starts_with("cannot read in: it is one JSON array"));
        }
        assert_eq!(
            read("").file("part-00000", "[{}]\n").file("row.jsonl", "[1]\n").run().unwrap().text(),
            "0\t[{}]\n0\t[1]\n"
        );
        for lines in ["[{}]\n[{}]\n", "{\"cut\": \n", "[1\n[2]\n"] {
            assert_eq!(read(lines).run().unwrap().text().lines().count(), lines.lines().count());
        }
    }
}

#[test]
fn a_cut_or_corrupt_file_fails_by_name() {
    for codec in CODECS {
        let (mut file, path) = (packed(codec, "some text"), format!("in.{}", codec.extension()));
        let refused =
            |bytes: &[u8]| failure(records(|_| ()).file(&path, bytes)).starts_with(&format!("cannot read {path}: "));
        assert!((1..file.len()).all(|length| refused(&file[..length])), "{codec:?}");
        let middle = file.len() / 2;
        file[middle] ^= 0x10;
        assert!(refused(&file), "{codec:?}");
    }
}

#[test]
fn utf16_reads_like_its_twin_at_any_size() {
    let text = "Zürich\r\n\u{10a0d}\n東京";
    let expected = records(|_| ()).file("in", text).run().unwrap().text();
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let file = Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(to_bytes));
        assert_eq!(records(|_| ()).file("in", &file).run().unwrap().text(), expected);
        assert_eq!(records(|_| ()).file("in", &file).split_bytes(9).run().unwrap().text(), expected);
        let named = records(|input| input.encoding = Some("UTF-16".into()));
        assert_eq!(named.file("in", &file).split_bytes(9).run().unwrap().text(), expected);
    }
    for to_bytes in [u32::to_le_bytes, u32::to_be_bytes] {
        let file = Vec::from_iter("\u{feff}a\nb\n".chars().flat_map(|letter| to_bytes(letter.into())));
        assert!(failure(records(|_| ()).file("in", file).split_bytes(9)).starts_with("cannot read in: it is UTF-32"));
    }
    let latin1 = records(|input| input.encoding = Some("latin1".into())).file("in", b"\xfc");
    assert_eq!(latin1.run().unwrap().text(), "0\t\\xc3\\xbc\n");
}

#[test]
fn a_whole_file_is_one_record_even_if_it_is_empty() {
    let trial = records(|input| input.format = Some(Format::WholeFile)).file("a", b"\xff\xfe\r\n").file("b", "");
    assert_eq!(trial.split_bytes(1).run().unwrap().text(), "0\t\\xff\\xfe\\r\\n\n0\t\n");
}

#[test]
fn options_without_meaning_are_refused() {
    assert!(failure(records(|input| input.csv_header = true)).contains("--format csv"));
    assert!(failure(records(|input| input.delimiter = Some(Vec::new()))).contains("empty"));
    assert!(failure(records(|input| input.lines_per_task = Some(0))).contains("at least 1"));
    assert!(failure(records(|input| input.encoding = Some("klingon".into()))).contains("unknown encoding"));
    let binary = records(|input| (input.format, input.encoding) = (Some(Format::Kv), Some("latin1".into())));
    assert!(failure(binary).contains("kv files are not text"));
}

#[derive(serde::Deserialize)]
struct City {
    name: String,
    people: u32,
}

/// Reads cities from CSV or JSON, or its own output, and writes kv.
struct Cities(Option<String>);

impl Job for Cities {
    type Key<'a> = (&'a [u8], u32);
    type Value = BTreeMap<String, f32>;

    fn new(setup: &mut Setup<Self>) -> Result<Self> {
        setup.output(Format::Kv);
        Ok(Self(setup.param("from")?))
    }

    fn map(&mut self, record: Record, out: &mut Emitter<Self>) -> Result {
        let City { name, people } = match self.0.as_deref() {
            Some("csv") => record.row()?,
            Some(_) => record.json()?,
            None => return record.pair().map(|(key, value): (_, Self::Value)| out.emit(key, value)),
        };
        out.emit((name.as_bytes(), people), BTreeMap::from([("half".into(), people as f32 / 2.0)]));
        Ok(())
    }
}

const CITIES: &str = "\t0\t{\"half\":0.0}\nOslo\t7\t{\"half\":3.5}\n";

fn cities(format: Format) -> InMemoryJob {
    InMemoryJob::of::<Cities>().options(|setup| setup.input.format = Some(format))
}

#[test]
fn rows_are_read_by_the_header_in_every_split() {
    let trial = cities(Format::Csv).param("from", "csv").options(|setup| setup.input.csv_header = true).split_bytes(4);
    assert_eq!(trial.clone().file("in", "\u{feff}people,name\r\n7,Oslo\r\n0,\r\n").run().unwrap().text(), CITIES);
    assert_eq!(trial.clone().file("in", "people, name\n7,Oslo\n0,\n").run().unwrap().text(), CITIES);
    assert_eq!(trial.clone().file("in", "Cities\npeople;name\n7;Oslo\n0;\n").run().unwrap().text(), CITIES);
    let unclosed = failure(trial.file("in", "people,name\n7,Oslo\n1,\"Bern\n"));
    assert!(unclosed.starts_with("cannot read in: the row `1,\"Bern` has a quote that is never closed"), "{unclosed}");
}

#[test]
fn kv_files_chain_jobs_and_are_not_mistaken_for_text() {
    let json = "{\"name\": \"Oslo\", \"people\": 7}\n{\"name\": \"\", \"people\": 0}";
    let first = cities(Format::Jsonl).param("from", "json").file("in", json).reducers(3).run().unwrap();
    let joined = Vec::from_iter(first.files().flat_map(|(_, part)| part.to_vec()));
    for split_bytes in [1, 30, 1000] {
        assert_eq!(cities(Format::Kv).file("in", &joined).split_bytes(split_bytes).run().unwrap().text(), CITIES);
    }
    assert!(failure(records(|_| ()).file("in", &joined)).ends_with("pass --format kv"));
    assert!(failure(cities(Format::Kv).file("in", json)).contains("not a kv file"));
}

#[test]
fn version_1_of_kv_stays_readable_and_damage_is_an_error() {
    let file = b"CMILLKV\x01\x14\0\0\0\x92\x92\xc4\x04Oslo\x07\x81\xa4half\xca\x40\x60\0\0";
    let text = |bytes: &[u8]| {
        let mut text = Vec::new();
        chunkmill_task::formats::kv::to_text(bytes, &mut text).map(|()| String::from_utf8_lossy(&text).into_owned())
    };
    assert_eq!(text(file).unwrap(), "Oslo\t7\t{\"half\":3.5}\n");
    assert_eq!(cities(Format::Kv).file("in", file).run().unwrap().file("part-00000").unwrap(), file);
    assert!((9..file.len()).all(|length| text(&file[..length]).is_err()));
    assert!(text(b"CMILLKV\x02").unwrap_err().to_string().contains("version 2"));
}

/// Finds a record only in as many bytes as its parameter says.
struct Greedy(usize);

impl Reader for Greedy {
    fn read(&self, bytes: &[u8], _: bool) -> Result<Frame> {
        Ok(if bytes.len() < self.0 { Frame::Incomplete } else { Frame::Record { body: 0..self.0, length: self.0 } })
    }
}

impl Job for Greedy {
    type Key<'a> = usize;
    type Value = ();

    fn new(setup: &mut Setup<Self>) -> Result<Self> {
        let bytes = setup.required("bytes")?;
        setup.reader(Self(bytes));
        Ok(Self(bytes))
    }

    fn map(&mut self, record: Record, out: &mut Emitter<Self>) -> Result {
        out.emit(record.len(), ());
        Ok(())
    }
}

#[test]
fn a_reader_that_makes_no_progress_or_an_endless_record_is_stopped() {
    assert!(failure(InMemoryJob::of::<Greedy>().param("bytes", 0).file("in", "x")).contains("the reader answered"));
    let member = zstd::encode_all(&vec![0; 1 << 20][..], 1).unwrap();
    let endless = InMemoryJob::of::<Greedy>()
        .param("bytes", usize::MAX)
        .file("in.zst", member.repeat((MAX_RECORD_BYTES >> 20) + 9));
    assert!(failure(endless).contains("longer than the limit of 256 MiB"));
}
