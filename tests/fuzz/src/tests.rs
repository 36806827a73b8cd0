//! Every parser under the quick mutator, the decoders that need a socket or a file, and what fuzzing has found.

use chunkmill_common::codec::{Format, MAX_MESSAGE_BYTES};
use chunkmill_common::durable::{RealDisk, load_record, save_record};
use chunkmill_common::identity::{Authority, JoinToken, Role};
use chunkmill_common::rpc::{Endpoint, Protocol, RpcError};
use chunkmill_common::testing::ANY_PORT;
use chunkmill_fuzz::Fuzz;
use chunkmill_task::formats::kv;

use crate::records::kv_file;
use crate::{Parser, messages, parquet_files, records, streaming, texts};

fn mutate(parsers: Vec<Parser>) {
    for (number, Parser { fuzz, samples, parse }) in parsers.into_iter().enumerate() {
        println!("parser {number}");
        fuzz.bytes(&samples, parse);
    }
}

#[test]
fn fuzz_messages() {
    mutate(messages::parsers());
}

#[test]
fn fuzz_parquet_files() {
    mutate(parquet_files::parsers());
}

#[test]
fn fuzz_records() {
    mutate(records::parsers());
}

#[test]
fn fuzz_streaming() {
    mutate(streaming::parsers());
}

#[test]
fn fuzz_texts() {
    mutate(texts::parsers());
}

/// Answers with the bytes of the request, unframed.
struct Parrot;

impl Protocol for Parrot {
    const FORMAT: Format = Format::protocol("parrot protocol", *b"PRRT");
    const CALLERS: &'static [Role] = Role::ALL;
    type Request = Vec<u8>;
    type Response = ();
}

#[test]
fn fuzz_the_frames_of_a_stream() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let _inside = runtime.enter();
    let credentials = Authority::generate().unwrap().issue("master-1", Role::Master).unwrap();
    let server = Endpoint::server(&credentials, ANY_PORT).unwrap();
    server
        .serve_streams::<Parrot, _>(|_, bytes, mut stream| async move { stream.sender.send_bytes(bytes.into()).await });
    let client = Endpoint::client(&credentials, Some(ANY_PORT.ip())).unwrap();
    let receive_all = async |bytes: Vec<u8>| {
        let mut stream = client.open::<Parrot>(server.local_address(), &bytes).await.unwrap();
        while stream.receiver.next::<(u64, Vec<u32>)>().await?.is_some() {}
        Ok::<_, RpcError>(())
    };
    let sample = b"\x04\0\0\0\x07\x02\x01\x02\x02\0\0\0\x09\0";
    Fuzz::cases(200).bytes(&[sample], |bytes| runtime.block_on(receive_all(bytes.to_vec())).is_ok());
}

#[test]
fn fuzz_stored_records() {
    const NOTE: Format = Format::new("note", *b"CMNO", 1);
    let (folder, note) = (tempfile::tempdir().unwrap(), (7_u64, vec!["text".to_owned()]));
    let path = folder.path().join("note");
    save_record(&RealDisk, &path, NOTE, &note).unwrap();
    let load = |bytes: &[u8]| {
        std::fs::remove_file(&path).and_then(|()| std::fs::write(&path, bytes)).unwrap();
        load_record::<(u64, Vec<String>)>(&path, NOTE).ok().flatten()
    };
    Fuzz::cases(300).allocating(MAX_MESSAGE_BYTES).bytes(&[std::fs::read(&path).unwrap()], |bytes| {
        // With its checksum mended, the damage reaches the decoder.
        let body = &bytes[..bytes.len().saturating_sub(4)];
        load(&[body, &crc32fast::hash(body).to_le_bytes()].concat());
        load(bytes).inspect(|loaded| assert_eq!(*loaded, note)).is_some()
    });
}

#[test]
fn keys_nested_in_keys_do_not_double_their_escapes_without_end() {
    let pair = [&b"\x92\xc0"[..], &[0x81; 24], &[0xc0; 25]].concat();
    assert!(kv::to_text(&kv_file(&[&pair])[..], std::io::sink()).unwrap_err().to_string().contains("key"));
}

#[test]
fn fuzz_a_token_and_never_get_another() {
    let token = texts::sample_token();
    Fuzz::cases(1000).bytes(&[token.to_string()], |text| {
        String::from_utf8_lossy(text).parse::<JoinToken>().inspect(|parsed| assert!(*parsed == token)).is_ok()
    });
}
