//! Reads and writes while nodes, disks, links and masters fail.

use std::io;
use std::path::Path;
use std::sync::{Arc, RwLock};

use chunkmill_common::durable::{Disk, DiskCapacity, DiskFault, DurableFile, RealDisk, SimDisk};
use chunkmill_common::testing::{DEADLINE, UdpRelay};
use chunkmill_dfs::{Error, Refusal, Removal, WriteOptions};
use chunkmill_dfs_client::ChunkExt;
use chunkmill_dfs_client::ConnectionExt;
use chunkmill_dfs_state::{Commit, WriteTarget, WrittenChunk};

use crate::harness::{Cluster, KIB, content, eventually, path};

/// The master never notices a dead node, so that the client has to.
const NEVER_DEAD: &str = "dead-after=10m";

#[tokio::test]
async fn a_write_goes_round_a_node_that_dies_in_the_middle_of_a_chunk() {
    let mut cluster = Cluster::start(4, &["chunk-size=2MiB", NEVER_DEAD]).await;
    let (client, bytes) = (cluster.client(), content(5000 * KIB));
    let mut writer = client.create(path("/file"), WriteOptions::default()).await.unwrap();
    writer.write(&bytes[..1500 * KIB]).await.unwrap();
    eventually("the chain is open", async || cluster.files_in("incoming") == 3).await;
    let is_in_chain = |node: &usize| cluster.node_folder(*node).join("incoming").read_dir().unwrap().count() == 1;
    let victim = (0..4).find(is_in_chain).unwrap();
    cluster.kill_node(victim);
    writer.write(&bytes[1500 * KIB..]).await.unwrap();
    writer.finish().await.unwrap();

    for extent in client.describe(path("/file")).await.unwrap().extents {
        assert_eq!(cluster.holders(extent.chunk), Vec::from_iter((0..4).filter(|&node| node != victim)));
    }
    cluster.expect("/file", bytes.len()).await;
}

#[tokio::test]
async fn a_node_that_has_restarted_is_not_excluded_for_its_reset_connections() {
    let mut cluster = Cluster::start(3, &["min-replicas=3", NEVER_DEAD]).await;
    let client = cluster.client();
    client.write(path("/before"), WriteOptions::default(), &content(1000 * KIB)).await.unwrap();
    for node in 0..3 {
        cluster.kill_node(node);
        cluster.start_node(node).await;
    }
    client.write(path("/after"), WriteOptions::default(), b"more").await.unwrap();
    assert!(client.read(path("/before")).await.unwrap() == content(1000 * KIB));
}

#[tokio::test]
async fn a_node_whose_process_has_ended_is_noticed_and_is_awaited_by_a_write_that_needs_it() {
    let mut cluster = Cluster::start(3, &["min-replicas=3", NEVER_DEAD]).await;
    let client = cluster.client();
    let [dead, live] = [0, 1].map(|node| client.masters().endpoint().await_stopped(cluster.nodes[node].address));
    cluster.kill_node(0);
    let write = client.write(path("/file"), WriteOptions::default(), b"data");
    let restart = async {
        tokio::select! {
            noticed = tokio::time::timeout(DEADLINE, dead) => noticed.unwrap(),
            () = live => panic!("a live node was taken for stopped"),
        }
        // By a second notice, the write has had its first.
        client.masters().endpoint().await_stopped(cluster.nodes[0].address).await;
        cluster.start_node(0).await;
    };
    tokio::join!(write, restart).0.unwrap();
    assert_eq!(cluster.holders(client.describe(path("/file")).await.unwrap().extents[0].chunk), [0, 1, 2]);
}

#[tokio::test]
async fn a_write_fails_below_the_minimum_of_copies_and_leaves_no_file() {
    let mut cluster = Cluster::start(3, &[NEVER_DEAD]).await;
    cluster.kill_node(0);
    cluster.kill_node(1);
    let client = cluster.client();
    let error = client.write(path("/file"), WriteOptions::default(), b"data").await.unwrap_err().to_string();
    assert!(error.starts_with("cannot write /file: ") && error.contains("2 copies are required"), "{error}");
    assert!(client.stat(path("/file")).await.unwrap_err().is_not_found());
}

#[tokio::test]
async fn a_node_that_can_receive_but_not_send_does_not_get_its_receivers_excluded() {
    let mut cluster = Cluster::plan(1, 3, &[]);
    for node in 1..3 {
        let relay = UdpRelay::to(cluster.nodes[node].address).await;
        relay.block(cluster.nodes[0].address);
        cluster.nodes[node].relay = Some(relay);
    }
    let cluster = cluster.launch().await;
    // Being near the first node makes it the head of each chain, until it is left out.
    let client = cluster.client().near(cluster.node(0).address().clone());
    client.write(path("/file"), WriteOptions::default(), b"data").await.unwrap();
    let holders = cluster.holders(client.describe(path("/file")).await.unwrap().extents[0].chunk);
    assert!(holders.ends_with(&[1, 2]), "{holders:?}");
}

#[tokio::test]
async fn a_node_whose_sync_fails_does_not_count_as_a_copy() {
    let mut cluster = Cluster::plan(1, 3, &["min-replicas=3"]);
    let disk = SimDisk::default();
    cluster.nodes[2].disk = Arc::new(disk.clone());
    let cluster = cluster.launch().await;
    // The node creates the file, and writes its header, data and trailer.
    disk.fail_after(4, DiskFault::IoError);
    let error = cluster.client().write(path("/file"), WriteOptions::default(), b"data").await.unwrap_err().to_string();
    assert!(error.contains("node-2 could not store it"), "{error}");
}

#[tokio::test]
async fn all_that_was_acknowledged_survives_a_power_cut_of_every_node_and_the_death_of_the_master() {
    let mut cluster = Cluster::plan(1, 3, &[]);
    let disks = [(); 3].map(|()| SimDisk::default());
    cluster.nodes.iter_mut().zip(&disks).for_each(|(node, disk)| node.disk = Arc::new(disk.clone()));
    let mut cluster = cluster.launch().await;
    let chunks = cluster.put("/file", 300 * KIB).await;
    disks.iter().for_each(|disk| disk.fail_after(0, DiskFault::PowerCut));
    cluster.kill_master(0).await;
    for (node, disk) in disks.iter().enumerate() {
        cluster.kill_node(node);
        disk.lose_power(0).unwrap();
    }
    assert!(chunks.iter().all(|&chunk| cluster.holders(chunk).len() == 3));
    cluster.start_master(0).await;
    for node in 0..3 {
        cluster.start_node(node).await;
    }
    cluster.expect("/file", 300 * KIB).await;
}

#[tokio::test]
async fn full_nodes_are_passed_over_and_take_data_again_once_space_is_freed() {
    let mut cluster = Cluster::plan(1, 3, &[]);
    cluster.nodes[0].capacity = Some(100 * KIB as u64);
    cluster.nodes[1].capacity = Some(1200 * KIB as u64);
    let cluster = cluster.launch().await;
    let client = cluster.client();
    cluster.put("/first", 256 * KIB).await;
    let error =
        client.write(path("/second"), WriteOptions::default(), &content(1100 * KIB)).await.unwrap_err().to_string();
    assert!(error.contains("full") || error.contains("room"), "{error}");
    cluster.expect("/first", 256 * KIB).await;

    client.remove(path("/first"), Removal::default().skip_trash(true)).await.unwrap();
    eventually("the master sees the space", async || {
        client.status().await.unwrap().nodes.iter().all(|node| node.used_bytes == 0)
    })
    .await;
    cluster.put("/second", 256 * KIB).await;
}

/// Creates no replica while its lock is held, and so never fails outright.
struct StallingDisk(Arc<RwLock<()>>);

impl Disk for StallingDisk {
    fn create(&self, path: &Path) -> io::Result<Box<dyn DurableFile>> {
        if path.parent().is_some_and(|folder| folder.ends_with("incoming")) {
            drop(self.0.read());
        }
        RealDisk.create(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        RealDisk.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        RealDisk.remove(path)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        RealDisk.sync_folder(folder)
    }

    fn space(&self, folder: &Path) -> io::Result<DiskCapacity> {
        RealDisk.space(folder)
    }
}

#[tokio::test]
#[expect(clippy::await_holding_lock, reason = "holding the lock is the stall")]
async fn a_write_leaves_a_stalled_disk_behind_and_that_node_keeps_up_its_heartbeats() {
    let mut cluster = Cluster::plan(1, 3, &["dead-after=3s"]);
    let stall = Arc::new(RwLock::new(()));
    cluster.nodes[1].disk = Arc::new(StallingDisk(stall.clone()));
    let cluster = cluster.launch().await;
    let _stalled = stall.write().unwrap();
    let chunks = tokio::time::timeout(DEADLINE, cluster.put("/file", 100 * KIB)).await.unwrap();
    assert!(chunks.iter().all(|&chunk| cluster.holders(chunk) == [0, 2]));
    cluster.await_nodes(3).await;
}

#[tokio::test]
async fn a_read_goes_on_from_the_same_offset_when_its_node_freezes() {
    let mut cluster = Cluster::start(2, &["chunk-size=20MiB", "replicas=2", NEVER_DEAD]).await;
    cluster.put("/file", 20 * 1024 * KIB).await;
    let client = cluster.client().near(cluster.node(0).address().clone());
    let mut reader = client.open(path("/file")).await.unwrap();
    let mut read = reader.next().await.unwrap().unwrap().to_vec();
    cluster.nodes[0].process.as_mut().unwrap().freeze().await;
    while let Some(bytes) = reader.next().await.unwrap() {
        read.extend_from_slice(&bytes);
    }
    assert!(read == content(20 * 1024 * KIB));

    cluster.nodes[0].process.as_mut().unwrap().thaw();
    cluster.kill_node(1);
    assert!(client.read(path("/file")).await.unwrap() == read);
}

#[tokio::test]
async fn a_read_leaves_a_node_that_answers_but_whose_disk_hangs() {
    let cluster = Cluster::start(2, &[]).await;
    let replica = cluster.replica(0, cluster.put("/file", 1000).await[0]);
    // Opening a pipe blocks until someone opens its other end.
    std::fs::remove_file(&replica).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &replica, 0o600.into()).unwrap();
    let client = cluster.client().near(cluster.node(0).address().clone());
    let read = tokio::time::timeout(DEADLINE, client.read(path("/file"))).await;
    let _other_end = std::fs::File::options().read(true).write(true).open(&replica).unwrap();
    drop(cluster);
    assert!(read.unwrap().unwrap() == content(1000));
}

#[tokio::test]
async fn a_node_whose_every_write_fails_is_passed_over_and_still_serves_what_it_has() {
    let mut cluster = Cluster::plan(1, 3, &[]);
    let disk = SimDisk::default();
    cluster.nodes[0].disk = Arc::new(disk.clone());
    let cluster = cluster.launch().await;
    let old = cluster.put("/old", 1000).await[0];
    disk.fail_after(0, DiskFault::PowerCut);

    assert!(cluster.put("/new", 200 * KIB).await.iter().all(|&chunk| cluster.holders(chunk) == [1, 2]));
    (1..3).for_each(|node| std::fs::remove_file(cluster.replica(node, old)).unwrap());
    cluster.expect("/old", 1000).await;
}

#[tokio::test]
async fn with_every_replica_of_a_chunk_gone_a_read_names_the_range_and_the_rest_stays_readable() {
    let cluster = Cluster::start(3, &[]).await;
    let chunks = cluster.put("/file", 200 * KIB).await;
    (0..3).for_each(|node| std::fs::remove_file(cluster.replica(node, chunks[1])).unwrap());
    let client = cluster.client();
    let error = client.read(path("/file")).await.unwrap_err();
    assert!(
        matches!(&error, Error::Unreadable { path, start: 65_536, end: 131_072, .. } if path == "/file"),
        "{error}"
    );
    let mut rest = client.open(path("/file")).await.unwrap().range(131_072..131_080);
    assert_eq!(rest.next().await.unwrap().unwrap(), content(200 * KIB)[131_072..131_080]);
    eventually("the master knows", async || client.fsck(path("/"), false).await.unwrap().missing == 1).await;
}

#[tokio::test]
async fn files_cross_paths_that_drop_large_packets() {
    let mut cluster = Cluster::plan(1, 3, &["chunk-size=1MiB", "min-replicas=3"]);
    for node in &mut cluster.nodes {
        node.relay.insert(UdpRelay::to(node.address).await).drop_packets_over(1400);
    }
    let cluster = cluster.launch().await;
    cluster.put("/file", 1100 * KIB).await;
    cluster.expect("/file", 1100 * KIB).await;
}

#[tokio::test]
async fn a_long_write_is_refused_if_an_early_chunk_has_lost_its_copies() {
    let cluster = Cluster::start(3, &[]).await;
    let client = cluster.client();
    let target = WriteTarget { place: path("/file").into(), if_exists: Default::default(), replicas: None };
    let write = client.open_write(&target).await.unwrap().write;
    let chunks = vec![WrittenChunk { number: 0, length: 10, crc: 0, nodes: Vec::new() }];
    let outcome = client.commit(Commit { write, target, stamp: Default::default(), chunks }).await;
    assert!(matches!(outcome, Err(Error::Refused(Refusal::CopiesLost(_)))), "{outcome:?}");
    assert_eq!(client.try_stat(path("/file")).await.unwrap(), None);
}
