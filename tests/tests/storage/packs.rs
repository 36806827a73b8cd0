//! Files that share chunks, appended records, and compaction under those who read them.

use chunkmill_dfs::{Client, Error, FileDescription, Hidden, IfExists, Reader, Removal, WriteOptions};
use chunkmill_dfs_client::{Pack, ReadExt};
use futures_util::future::join_all;

use crate::harness::{Cluster, KIB, content, eventually, path};

/// What came, and why no more did.
async fn drain(mut reader: Reader) -> (Vec<u8>, Option<Error>) {
    let mut all = Vec::new();
    loop {
        match reader.next().await {
            Ok(Some(bytes)) => all.extend_from_slice(&bytes),
            end => return (all, end.err()),
        }
    }
}

async fn pack(client: &Client, lengths: impl Iterator<Item = usize>) -> Vec<FileDescription> {
    let mut pack = Pack::default();
    for (number, length) in lengths.enumerate() {
        pack.add(path(&format!("/ada/{number:03}")), &content(length)[..]).unwrap();
    }
    pack.write(client, None, WriteOptions::default()).await.unwrap();
    client.walk_files(path("/ada"), Hidden::Include).await.unwrap()
}

fn contents<'a>(files: impl IntoIterator<Item = &'a FileDescription>) -> Vec<u8> {
    files.into_iter().flat_map(|file| content(file.length as usize)).collect()
}

#[tokio::test]
async fn packed_files_are_like_any_others_and_damage_is_reported_for_the_one_that_has_it() {
    let cluster = Cluster::start(1, &["replicas=1", "chunk-size=200000"]).await;
    let ada = cluster.user("ada-2", &[], &["/ada"]).await;
    let files = pack(&ada, (0..60).map(|number| number % 7 * 2001)).await;
    assert_eq!(cluster.files_in("chunks"), 2);
    cluster.put("/alone", 6003).await;
    assert_eq!(cluster.client().describe(path("/alone")).await.unwrap().stamp, files[3].stamp);
    assert!(files.iter().all(|file| file.checksum() == crc32fast::hash(&contents([file]))));

    let mut jumbled: Vec<_> = files.iter().chain(files.iter().step_by(9)).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut jumbled);
    for command in [files.iter().collect(), files.iter().step_by(25).collect(), jumbled] {
        let (bytes, error) = drain(ada.read_files(command.clone())).await;
        assert!(bytes == contents(command) && error.is_none(), "{error:?}");
    }

    cluster.rot(0, files[1].extents[0].chunk, 100 * KIB);
    let (bytes, error) = drain(ada.read_files(&files)).await;
    assert!(bytes == contents(&files)[..64 * KIB]);
    let Some(Error::Unreadable { path, start, end, .. }) = error else { panic!("{error:?}") };
    assert_eq!((path.as_str(), start, end), ("/ada/012", 65_536 - 31 * 2001, 10_005));
}

#[tokio::test]
async fn records_outlive_a_node_and_a_leader_and_readers_follow_their_bytes_through_compaction() {
    let mut cluster = Cluster::plan(3, 4, &["dead-after=1s", "repair-after=0s"]).launch().await;
    let ada = cluster.user("ada-2", &[], &["/ada"]).await;
    let packed = pack(&ada, 3000..3050).await;
    let log = path("/ada/log");
    ada.append(&log, b"first\n").await.unwrap();
    let early = ada.open(&log).await.unwrap();

    let record = |writer: usize, number: usize| format!("{writer} {number} {}\n", "x".repeat(number * 50));
    let appenders = join_all((0..4).map(async |writer| {
        for number in 0..12 {
            ada.append(&log, record(writer, number).as_bytes()).await.unwrap();
        }
    }));
    let faults = async {
        eventually("some records are in", async || ada.stat(&log).await.unwrap().size > 100).await;
        cluster.kill_node(0);
        cluster.kill_master(cluster.leader().await).await;
    };
    tokio::join!(appenders, faults);
    let text = String::from_utf8(ada.read(&log).await.unwrap()).unwrap();
    assert_eq!(text.lines().count(), 1 + 4 * 12);
    for writer in 0..4 {
        let own = text.split_inclusive('\n').filter(|line| line.starts_with(&format!("{writer} ")));
        assert!(own.eq((0..12).map(|number| record(writer, number))), "{text}");
    }

    ada.rename(&log, path("/ada/rotated"), IfExists::Refuse).await.unwrap();
    for file in packed.iter().filter(|file| file.length % 10 != 0) {
        ada.remove(&file.path, Removal::default().skip_trash(true)).await.unwrap();
    }
    let kept = || packed.iter().step_by(10);
    let old_chunks = Vec::from_iter(kept().flat_map(|file| &file.extents).map(|extent| extent.chunk));
    eventually("the log is merged and the pack's chunks are gone", async || {
        let is_merged = ada.describe(path("/ada/rotated")).await.unwrap().extents.len() < 8;
        is_merged && old_chunks.iter().all(|&chunk| cluster.holders(chunk).iter().all(|&node| node == 0))
    })
    .await;
    assert_eq!(drain(early).await.0, b"first\n");
    assert!(drain(ada.read_files(kept())).await.0 == contents(kept()));
    assert_eq!(ada.read(path("/ada/rotated")).await.unwrap(), text.as_bytes());
    for file in kept() {
        let now = ada.describe(&file.path).await.unwrap();
        assert_eq!((now.stamp, now.modified, now.checksum()), (file.stamp, file.modified, file.checksum()));
    }
    let (_, error) = drain(ada.read_described(&packed[1])).await;
    assert!(error.unwrap().to_string().contains("removed or replaced"));
    eventually("all has its copies", async || ada.fsck(path("/ada"), false).await.unwrap().is_healthy()).await;
}
