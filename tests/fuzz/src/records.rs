//! The files that jobs read, and keys and values.

use std::cmp::Reverse;
use std::io::{Cursor, Write};

use chunkmill_fuzz::Fuzz;
use chunkmill_job::{Emitter, Format, Grouped, Job, Key, Record, Result, Setup};
use chunkmill_task::file::KV_MAGIC;
use chunkmill_task::formats::kv;
use chunkmill_task::fuzz;
use chunkmill_task::in_memory::InMemoryJob;
use chunkmill_task::protocol::InputOptions;

use crate::Parser;

pub fn parsers() -> Vec<Parser> {
    let shows = |file: &[u8]| kv::to_text(file, std::io::sink()).is_ok();
    vec![
        Parser::bytes(Fuzz::cases(1000), &[kv_file(&PAIRS), [kv_file(&PAIRS[..1]), kv_file(&[])].concat()], shows),
        Parser::bytes(Fuzz::cases(2000), &PAIRS, move |pair| shows(&kv_file(&[pair]))),
        key((b"a\0b".to_vec(), -7_i32, 'é', "last".to_owned())),
        key(Grouped { group: Some("a\0".to_owned()), order: Reverse((true, Reverse(vec![0_u8, 255]), 9_u64)) }),
        Parser::bytes(Fuzz::cases(2000), &[fuzz::sample_value()], fuzz::value),
        input(Format::Text, b"\xef\xbb\xbfone\r\ntwo\r\rthree\n"),
        input(Format::Text, b"\xff\xfea\0\r\0\n\0b\0"),
        input(Format::Csv, b"a,\"b\r\n\"\"c\"\r\n\n1,2"),
        input_with(
            |input| (input.format, input.csv_header) = (Some(Format::Csv), true),
            b"# a\nSales, 1\n\nid;n\n1;\"a\nb\"\n2;3\n",
        ),
        input_with(|input| (input.format, input.csv_header) = (Some(Format::Csv), true), b"sep=,\nn\n1\n\n\"\"\n2\n\n"),
        input(Format::Text, &zip_file()),
        input(Format::Text, &tar_file()),
        input(Format::Jsonl, b"{\"a\": [1]}\r\n\n2"),
        input(Format::Kv, &kv_file(&PAIRS)),
    ]
}

pub(crate) fn kv_file(pairs: &[&[u8]]) -> Vec<u8> {
    let record = |pair: &&[u8]| [&(pair.len() as u32).to_le_bytes(), *pair].concat();
    KV_MAGIC.into_iter().chain(pairs.iter().flat_map(record)).collect()
}

/// In MessagePack: text and a number; a list and a struct; bytes and a map whose key is a map.
const PAIRS: [&[u8]; 3] = [
    b"\x92\xa3key\xcd\x01\x00",
    b"\x92\x92\xc3\xca\0\0\0\0\x81\xa1a\x91\xc0",
    b"\x92\xc4\x01\xff\x81\x81\xa1\"\x01\x02",
];

fn key<K: for<'a> Key<'a> + PartialEq + std::fmt::Debug + 'static>(sample: K) -> Parser {
    Parser::bytes(Fuzz::cases(1000), &[fuzz::encode_key(&sample)], fuzz::key::<K>)
}

struct Offsets;

impl Job for Offsets {
    type Key<'a> = u64;
    type Value = usize;

    fn new(setup: &mut Setup<Self>) -> Result<Self> {
        setup.default_reducers(0);
        Ok(Self)
    }

    fn map(&mut self, record: Record, out: &mut Emitter<Self>) -> Result {
        out.emit(record.offset(), record.len());
        Ok(())
    }
}

fn tar_file() -> Vec<u8> {
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(4);
    archive.append_data(&mut header, "a", &b"a\nb\n"[..]).and_then(|()| archive.into_inner()).expect("it is in memory")
}

fn zip_file() -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file("a", zip::write::SimpleFileOptions::default()).expect("it is in memory");
    archive.write_all(b"a\nb\n").expect("it is in memory");
    archive.finish().expect("it is in memory").into_inner()
}

fn input(format: Format, sample: &[u8]) -> Parser {
    input_with(move |input| input.format = Some(format), sample)
}

/// A file has the same records, or is refused alike, whether it is read whole or in splits.
fn input_with(choose: impl Fn(&mut InputOptions) + Send + Sync + 'static, sample: &[u8]) -> Parser {
    Parser::bytes(Fuzz::cases(30), &[sample], move |bytes| {
        let trial = InMemoryJob::of::<Offsets>().options(|setup| choose(&mut setup.input)).file("in", bytes);
        let whole = trial.run().ok().map(|results| results.text());
        assert_eq!(trial.split_bytes(bytes.len() as u64 / 2 + 1).run().ok().map(|results| results.text()), whole);
        whole.is_some()
    })
}
