//! What peers and tasks send, and what masters store.

use std::io::Write;
use std::os::unix::net::UnixStream;

use chunkmill_common::codec::{self, Format, MAX_MESSAGE_BYTES};
use chunkmill_common::durable::{RealDisk, load_record, save_record};
use chunkmill_common::identity::{Authority, Role, Token};
use chunkmill_common::rpc::{self, Endpoint, Protocol, RpcError};
use chunkmill_common::testing::ANY_PORT;
use chunkmill_dfs::{master, protocol as dfs};
use chunkmill_fuzz::{Fuzz, discover};
use chunkmill_job::protocol::{self as task, Channel};
use chunkmill_mapreduce::{link, protocol as jobs};
use serde::Serialize;
use serde::de::DeserializeOwned;

fn samples<T: DeserializeOwned>() -> Vec<Vec<u8>> {
    discover(|mut guesses| codec::decode_from::<T>(&mut guesses).is_ok())
}

/// Whatever is accepted can be passed on, as the log and the snapshots do.
#[track_caller]
fn message<T: Serialize + DeserializeOwned>() {
    Fuzz::cases(500).allocating(MAX_MESSAGE_BYTES).bytes(&samples::<T>(), |bytes| {
        codec::decode::<T>(bytes).is_ok_and(|value| codec::decode::<T>(&codec::encode(&value)).map(|_| true).unwrap())
    });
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
fn fuzz_the_file_systems_messages() {
    message::<Token>();
    message::<rpc::Inquiry>();
    message::<rpc::Update>();
    message::<dfs::Request>();
    message::<Result<dfs::Response, chunkmill_dfs::Refusal>>();
    message::<dfs::Heartbeat>();
    message::<dfs::HeartbeatReply>();
    message::<master::Command>();
}

#[test]
fn fuzz_the_messages_about_jobs() {
    message::<jobs::Request>();
    message::<Result<jobs::Response, chunkmill_mapreduce::Error>>();
    message::<jobs::Fetch>();
    message::<link::Order>();
    message::<link::Notice>();
    message::<chunkmill_mapreduce_state::Command>();
}

#[track_caller]
fn from_socket<T: DeserializeOwned>(fuzz: Fuzz) {
    let frame = |body: Vec<u8>| [&b"CMILLJOB\x01\0\0\0"[..], &(body.len() as u32).to_le_bytes(), &body].concat();
    fuzz.bytes(&samples::<T>().into_iter().map(frame).collect::<Vec<_>>(), |bytes| {
        let (mut theirs, ours) = UnixStream::pair().unwrap();
        theirs.write_all(&bytes[..bytes.len().min(32 << 10)]).unwrap();
        drop(theirs);
        let channel = Channel::new(ours);
        channel.expect_greeting().and_then(|()| channel.receive::<T>()).is_ok()
    });
}

#[test]
fn fuzz_the_task_protocol() {
    // A string may claim up to the limit of a message.
    let fuzz = Fuzz::cases(1000).allocating(256 << 20);
    from_socket::<task::Request>(fuzz);
    from_socket::<task::Reply>(fuzz);
    from_socket::<task::Assignment>(fuzz);
}

#[test]
fn fuzz_origin_tables() {
    use chunkmill_dfs::{ChunkId, Extent, origins::OriginTable};
    let chunk = ChunkId::from_u128(7 << 64 | 9 << 20);
    let sources = [Extent::new(chunk, 300, 40, 0), Extent::new(chunk.write().compacted_chunk(), 20, 70_000, 0)];
    Fuzz::cases(2000).bytes(&[OriginTable::new(&sources, &Default::default()).encode()], |bytes| {
        let Ok((length, table)) = OriginTable::decode(bytes) else { return false };
        let carried = OriginTable::new(&sources, &[(chunk, (length, table))].into());
        OriginTable::decode(&carried.encode()).unwrap().1 == carried
    });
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
