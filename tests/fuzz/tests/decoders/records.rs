//! The files that jobs read.

use chunkmill_fuzz::Fuzz;
use chunkmill_job::raw::{KV_MAGIC, kv_to_text};
use chunkmill_job::{Emitter, Format, Job, Record, Result, Setup, Trial};

fn kv_file(pairs: &[&[u8]]) -> Vec<u8> {
    let record = |pair: &&[u8]| [&(pair.len() as u32).to_le_bytes(), *pair].concat();
    KV_MAGIC.into_iter().chain(pairs.iter().flat_map(record)).collect()
}

/// In MessagePack: text and a number; a list and a struct; bytes and a map whose key is a map.
const PAIRS: [&[u8]; 3] = [
    b"\x92\xa3key\xcd\x01\x00",
    b"\x92\x92\xc3\xca\0\0\0\0\x81\xa1a\x91\xc0",
    b"\x92\xc4\x01\xff\x81\x81\xa1\"\x01\x02",
];

#[test]
fn fuzz_kv_files() {
    let shows = |file: &[u8]| kv_to_text(file, std::io::sink()).is_ok();
    Fuzz::cases(1000).bytes(&[kv_file(&PAIRS), [kv_file(&PAIRS[..1]), kv_file(&[])].concat()], shows);
    Fuzz::cases(2000).bytes(&PAIRS, |pair| shows(&kv_file(&[pair])));
}

#[test]
fn keys_nested_in_keys_do_not_double_their_escapes_without_end() {
    let pair = [&b"\x92\xc0"[..], &[0x81; 24], &[0xc0; 25]].concat();
    assert!(kv_to_text(&kv_file(&[&pair])[..], std::io::sink()).unwrap_err().to_string().contains("key"));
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

#[test]
fn fuzz_input_files_and_their_splits() {
    for (format, sample) in [
        (Format::Text, b"\xef\xbb\xbfone\r\ntwo\r\rthree\n".to_vec()),
        (Format::Text, b"\xff\xfea\0\r\0\n\0b\0".to_vec()),
        (Format::Csv, b"a,\"b\r\n\"\"c\"\r\n\n1,2".to_vec()),
        (Format::Jsonl, b"{\"a\": [1]}\r\n\n2".to_vec()),
        (Format::Kv, kv_file(&PAIRS)),
    ] {
        Fuzz::cases(30).bytes(&[sample], |bytes| {
            let trial = Trial::of::<Offsets>().options(|setup| setup.input.format = Some(format)).file("in", bytes);
            let whole = trial.run().ok().map(|results| results.text());
            match trial.split_bytes(bytes.len() as u64 / 2 + 1).run() {
                Err(error) if error.to_string().contains("it is UTF-16 and spans several splits") => {}
                split => assert_eq!(split.ok().map(|results| results.text()), whole),
            }
            whole.is_some()
        });
    }
}
