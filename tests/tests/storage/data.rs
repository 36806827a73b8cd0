//! Reading and writing on a healthy cluster.

use std::io::{self, Cursor, Read};
use std::os::unix::fs::FileExt;

use chunkmill_common::testing::{DEADLINE, UdpRelay};
use chunkmill_dfs::{Error, Hidden, IfExists, Place, Reader, Refusal, Removal, WriteOptions};
use chunkmill_dfs_client::{MaintenanceExt, MembersExt, ReadExt};
use chunkmill_dfs_protocol::short_circuit::LocalReplicas;
use chunkmill_dfs_protocol::transfer::BLOCK_BYTES;
use chunkmill_dfs_state::{AdminOperation, Change, ChangeOutcome, DfsCommand};

use crate::harness::{Cluster, KIB, content, eventually, path};

async fn drain(mut reader: Reader) -> Result<Vec<u8>, Error> {
    let mut all = Vec::new();
    while let Some(bytes) = reader.next().await? {
        all.extend_from_slice(&bytes);
    }
    Ok(all)
}

#[tokio::test]
async fn files_and_ranges_of_every_awkward_size_come_back() {
    let (block, piece, chunk) = (BLOCK_BYTES, 1024 * KIB, 1_200_001);
    let cluster = Cluster::start(3, &["chunk-size=1200001"]).await;
    let client = cluster.client();
    let edges = [0, 1, block - 1, block, block + 1, piece, piece + 1, chunk, chunk + 1, 2 * chunk + block];
    for length in edges {
        let name = format!("/{length}");
        let chunks = cluster.put(&name, length).await;
        assert_eq!(chunks.len(), length.div_ceil(chunk));
        assert!(chunks.iter().all(|&chunk| cluster.holders(chunk).len() == 3));
        assert_eq!(client.checksum(path(&name)).await.unwrap(), crc32fast::hash(&content(length)));
        cluster.expect(&name, length).await;
    }
    let whole = content(edges[9]);
    for (start, end) in
        edges.into_iter().flat_map(|start| [0, 1, block + 1, chunk].map(|length| (start, start + length)))
    {
        let reader = client.open(path(&format!("/{}", whole.len()))).await.unwrap().range(start as u64..end as u64);
        assert!(drain(reader).await.unwrap() == whole[start..end.min(whole.len())], "{start}..{end}");
    }
}

#[tokio::test]
async fn a_series_of_small_files_is_checked_and_follows_the_settings_as_single_files_do() {
    let cluster = Cluster::start(3, &["replicas=1"]).await;
    let (admin, bob) = (cluster.client(), cluster.user("bob", &[], &["/bob"]).await);
    let write = async |name: &str| bob.write(path(name), WriteOptions::default(), &content(100)).await;
    for number in 0..5 {
        write(&format!("/bob/{number}")).await.unwrap();
        cluster.expect(&format!("/bob/{number}"), 100).await;
    }
    assert!(matches!(write("/bob/0").await, Err(Error::Refused(Refusal::Exists(_)))));
    write("/bob/5").await.unwrap();
    assert!(write("/other").await.unwrap_err().is_denied());
    write("/bob/6").await.unwrap();

    admin.operate(AdminOperation::Set(vec![("replicas".into(), "3".into())])).await.unwrap();
    write("/bob/7").await.unwrap();
    assert_eq!(cluster.holders(admin.describe(path("/bob/7")).await.unwrap().extents[0].chunk).len(), 3);
}

#[tokio::test]
async fn the_stamp_depends_on_the_content_and_not_on_how_it_was_written() {
    let cluster = Cluster::start(3, &[]).await;
    let (client, bytes) = (cluster.client(), content(900 * KIB));
    cluster.put("/whole", bytes.len()).await;
    cluster.put("/other", bytes.len() + 1).await;

    let mut writer = client.create(path("/parts"), WriteOptions::default()).await.unwrap();
    let mut reported = 0;
    writer.write(&bytes[..777]).await.unwrap();
    let middle = Cursor::new(bytes[777..1000].to_vec()).chain(Cursor::new(bytes[1000..800_000].to_vec()));
    assert_eq!(writer.write_from(middle, |more| reported += more).await.unwrap().unwrap(), 800_000 - 777);
    writer.write(&bytes[800_000..]).await.unwrap();
    assert_eq!((writer.finish().await.unwrap(), reported), (bytes.len() as u64, 800_000 - 777));

    cluster.expect("/parts", bytes.len()).await;
    let stamp = async |name| client.describe(path(name)).await.unwrap().stamp;
    assert_eq!(stamp("/parts").await, stamp("/whole").await);
    assert_ne!(stamp("/other").await, stamp("/whole").await);
}

#[tokio::test]
async fn an_unfinished_file_is_never_seen_and_its_chunks_are_collected() {
    let cluster = Cluster::start(3, &[]).await;
    let client = cluster.client();
    let mut abandoned = client.create(path("/file"), WriteOptions::default()).await.unwrap();
    abandoned.write(&content(200 * KIB)).await.unwrap();
    eventually("three chunks are sealed", async || cluster.files_in("chunks") == 9).await;
    assert!(client.stat(path("/file")).await.unwrap_err().is_not_found());

    cluster.put("/file", 10).await;
    drop(abandoned);
    eventually("only the finished file has replicas", async || {
        cluster.files_in("chunks") + cluster.files_in("incoming") == 3
    })
    .await;
    cluster.expect("/file", 10).await;
    let refused = client.create(path("/file"), WriteOptions::default()).await;
    assert!(matches!(refused, Err(Error::Refused(Refusal::Exists(_)))));
}

#[tokio::test]
async fn a_source_that_fails_leaves_no_file() {
    struct Failing;
    impl Read for Failing {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("the tape snapped"))
        }
    }
    let cluster = Cluster::start(3, &[]).await;
    let client = cluster.client();
    let mut writer = client.create(path("/file"), WriteOptions::default()).await.unwrap();
    assert!(writer.write_from(Cursor::new(content(100 * KIB)).chain(Failing), |_| ()).await.unwrap().is_err());
    assert!(matches!(writer.finish().await, Err(Error::Unwritable { .. })));
    assert!(client.stat(path("/file")).await.unwrap_err().is_not_found());
}

#[tokio::test]
async fn a_reader_keeps_to_the_version_that_it_opened_or_says_that_it_is_gone() {
    let cluster = Cluster::start(3, &[]).await;
    let client = cluster.client();
    cluster.put("/file", 300 * KIB).await;
    let (first, second) = (client.open(path("/file")).await.unwrap(), client.open(path("/file")).await.unwrap());
    client.write(path("/file"), WriteOptions::default().if_exists(IfExists::ReplaceFile), b"newer").await.unwrap();
    assert!(drain(first).await.unwrap() == content(300 * KIB));

    client.remove(path("/file"), Removal::default()).await.unwrap();
    client.empty_trash().await.unwrap();
    eventually("the space is freed", async || cluster.files_in("chunks") == 0).await;
    let error = drain(second).await.unwrap_err().to_string();
    assert!(error.contains("/file") && error.contains("removed or replaced"), "{error}");
}

#[tokio::test]
async fn a_node_writes_and_reads_its_own_replicas_without_the_network() {
    let mut cluster = Cluster::plan(1, 3, &[]);
    let relay = UdpRelay::to(cluster.nodes[1].address).await;
    relay.block(cluster.nodes[1].address);
    cluster.nodes[1].relay = Some(relay);
    let mut cluster = cluster.launch().await;
    let (own, bytes) = (cluster.node(1).client(), content(150 * KIB));
    // A node writes only in a hold, as it does for a job.
    let command = DfsCommand::Change { caller: "node-1".into(), change: Change::CreateHold { lifetime: DEADLINE } };
    let Ok(Ok(ChangeOutcome::Hold(hold))) = cluster.master(0).unwrap().log().propose(None, command).await else {
        panic!()
    };
    let file = Place::in_hold(hold, path("/file"));
    own.write(&file, WriteOptions::default().replicas(2), &bytes).await.unwrap();
    let extents = own.describe(&file).await.unwrap().extents;
    assert!(
        extents.iter().map(|extent| cluster.holders(extent.chunk)).all(|nodes| nodes.len() == 2 && nodes.contains(&1))
    );

    let replica = cluster.node(1).open_local(extents[2].chunk).await.unwrap();
    let mut last = vec![0; replica.length as usize];
    replica.file.read_exact_at(&mut last, replica.data_offset).unwrap();
    assert!(last == bytes[128 * KIB..] && replica.crcs == [crc32fast::hash(&last)]);

    cluster.kill_master(0).await;
    assert!(drain(own.read_extents("/file", extents)).await.unwrap() == bytes);
}

#[tokio::test]
async fn a_tree_is_copied_listed_trimmed_checked_and_freed() {
    let cluster = Cluster::start(3, &[]).await;
    let (client, chunks) = (cluster.client(), cluster.put("/tree/big", 200 * KIB).await);
    for number in 0..20 {
        client.copy(path("/tree/big"), path(&format!("/tree/sub/{number}")), IfExists::Refuse).await.unwrap();
    }
    client.copy(path("/tree"), path("/copy"), IfExists::Refuse).await.unwrap();
    assert_eq!(client.walk(path("/copy"), Hidden::Include).await.unwrap().len(), 22);
    assert_eq!(client.glob("/*/sub/1?").await.unwrap().len(), 20);
    let report = client.fsck(path("/"), true).await.unwrap();
    assert_eq!((report.files, report.chunks, report.is_healthy()), (42, 4, true));

    client.set_replicas(path("/"), 4).await.unwrap();
    assert_eq!(client.fsck(path("/"), false).await.unwrap().under_replicated, 4);
    client.set_replicas(path("/"), 1).await.unwrap();
    eventually("one copy is left", async || chunks.iter().all(|&chunk| cluster.holders(chunk).len() == 1)).await;
    cluster.expect("/copy/big", 200 * KIB).await;

    for top in ["/tree", "/copy"] {
        client.remove(path(top), Removal::default().recursive(true)).await.unwrap();
    }
    assert_eq!(client.trash().await.unwrap().len(), 2);
    client.empty_trash().await.unwrap();
    eventually("the space is freed", async || cluster.files_in("chunks") == 0).await;
}

#[tokio::test]
async fn texts_over_their_limits_are_refused_by_the_master() {
    let cluster = Cluster::start(1, &[]).await;
    let (client, long) = (cluster.client(), "n".repeat(70_000));
    for (outcome, reason) in [
        (client.set_attribute(path("/"), &long, None).await, "would exceed 8 KiB"),
        (client.glob(&format!("/*{long}")).await.map(drop), "70002 bytes, and the limit is 65536"),
        (client.revoke(&long).await, "70000 bytes, and the limit is 64"),
        (client.operate(AdminOperation::Drain(long.clone())).await, "70000 bytes, and the limit is 64"),
    ] {
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains(reason) && message.len() < 200, "{message}");
    }
}
