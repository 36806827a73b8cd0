//! What members and tasks send, and what masters log.

use std::io::Write;
use std::os::unix::net::UnixStream;

use chunkmill_common::codec::{self, MAX_MESSAGE_BYTES};
use chunkmill_common::identity::JoinToken;
use chunkmill_common::rpc;
use chunkmill_dfs::{ChunkId, Extent};
use chunkmill_dfs_protocol as dfs;
use chunkmill_dfs_protocol::origin_table::OriginTable;
use chunkmill_fuzz::{Fuzz, discover};
use chunkmill_mapreduce_protocol::{link, outside, services as jobs};
use chunkmill_task::protocol as task;
use chunkmill_task::protocol::Channel;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Parser;

pub fn parsers() -> Vec<Parser> {
    vec![
        message::<JoinToken>(),
        message::<rpc::RefreshRequest>(),
        message::<rpc::RefreshResponse>(),
        message::<dfs::MetadataRequest>(),
        message::<Result<dfs::MetadataResponse, chunkmill_dfs::Refusal>>(),
        message::<dfs::Heartbeat>(),
        message::<dfs::HeartbeatReply>(),
        message::<chunkmill_dfs_state::DfsCommand>(),
        message::<jobs::JobRequest>(),
        message::<Result<jobs::JobResponse, chunkmill_mapreduce::Error>>(),
        message::<jobs::FetchRequest>(),
        message::<(outside::Session, outside::OutsideRequest)>(),
        message::<outside::NodeRequest>(),
        message::<link::WorkerCommand>(),
        message::<link::WorkerUpdate>(),
        message::<chunkmill_mapreduce_state::ClusterCommand>(),
        from_socket::<task::TaskRequest>(),
        from_socket::<task::WorkerReply>(),
        from_socket::<task::Assignment>(),
        origin_table(),
    ]
}

fn samples<T: DeserializeOwned>() -> Vec<Vec<u8>> {
    discover(|mut guesses| codec::decode_from::<T>(&mut guesses).is_ok())
}

/// Whatever is accepted can be passed on, as the log and the snapshots do.
fn message<T: Serialize + DeserializeOwned>() -> Parser {
    Parser::bytes(Fuzz::cases(500).allocating(MAX_MESSAGE_BYTES), &samples::<T>(), |bytes| {
        codec::decode::<T>(bytes).is_ok_and(|value| codec::decode::<T>(&codec::encode(&value)).map(|_| true).unwrap())
    })
}

fn from_socket<T: DeserializeOwned>() -> Parser {
    // A string may claim up to the limit of a message.
    let fuzz = Fuzz::cases(1000).allocating(256 << 20);
    let frame = |body: Vec<u8>| [&b"CMILLJOB\x01\0\0\0"[..], &(body.len() as u32).to_le_bytes(), &body].concat();
    Parser::bytes(fuzz, &samples::<T>().into_iter().map(frame).collect::<Vec<_>>(), |bytes| {
        let (mut theirs, ours) = UnixStream::pair().unwrap();
        theirs.write_all(&bytes[..bytes.len().min(32 << 10)]).unwrap();
        drop(theirs);
        let channel = Channel::new(ours);
        channel.expect_greeting().and_then(|()| channel.receive::<T>()).is_ok()
    })
}

fn origin_table() -> Parser {
    let chunk = ChunkId::from_u128(7 << 64 | 9 << 20);
    let sources = [Extent::new(chunk, 300, 40, 0), Extent::new(chunk.write().compacted_chunk(), 20, 70_000, 0)];
    Parser::bytes(Fuzz::cases(2000), &[OriginTable::new(&sources, &Default::default()).encode()], move |bytes| {
        let Ok((length, table)) = OriginTable::decode(bytes) else { return false };
        let carried = OriginTable::new(&sources, &[(chunk, (length, table))].into());
        OriginTable::decode(&carried.encode()).unwrap().1 == carried
    })
}
