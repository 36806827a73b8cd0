//! Lost and rotten replicas are found and made again, from good bytes only.

use std::fs;

use chunkmill_dfs::ChunkId;
use chunkmill_dfs_client::{ConnectionExt, MembersExt};
use chunkmill_dfs_protocol::short_circuit::LocalReplicas;

use crate::harness::{Cluster, KIB, content, eventually, path};

/// Waits until a chunk has three replicas on the disks, each equal to `original`, and none is in quarantine.
async fn await_healed(cluster: &Cluster, chunk: ChunkId, original: &[u8]) {
    eventually("the chunk is whole again", async || {
        let is_whole = |&node: &usize| fs::read(cluster.replica(node, chunk)).is_ok_and(|bytes| bytes == original);
        cluster.holders(chunk).into_iter().filter(is_whole).count() == 3 && cluster.files_in("quarantine") == 0
    })
    .await;
}

#[tokio::test]
async fn a_reader_passes_over_rotten_and_cut_replicas_and_they_are_replaced() {
    let cluster = Cluster::start(3, &["chunk-size=1MiB"]).await;
    let chunks = cluster.put("/file", 1500 * KIB).await;
    let originals = [0, 1].map(|index| fs::read(cluster.replica(0, chunks[index])).unwrap());
    cluster.rot(0, chunks[0], 500 * KIB);
    fs::write(cluster.replica(0, chunks[1]), &originals[1][..1000]).unwrap();

    let is_damaged =
        |index: usize| fs::read(cluster.replica(0, chunks[index])).is_ok_and(|bytes| bytes != originals[index]);
    // A reader also passes over a node that is slow to connect, and then does not meet the damage.
    eventually("a reader finds the damage", async || {
        let near_the_damage = cluster.client().near(cluster.node(0).address().clone());
        assert!(near_the_damage.read(path("/file")).await.unwrap() == content(1500 * KIB));
        !is_damaged(0) && !is_damaged(1)
    })
    .await;
    for (chunk, original) in chunks.into_iter().zip(originals) {
        await_healed(&cluster, chunk, &original).await;
    }
}

#[tokio::test]
async fn a_chunk_whose_every_replica_has_a_different_bad_block_is_read_whole_and_healed() {
    let cluster = Cluster::start(3, &["chunk-size=1MiB"]).await;
    let chunk = cluster.put("/file", 400 * KIB).await[0];
    let original = fs::read(cluster.replica(0, chunk)).unwrap();
    (0..3).for_each(|node| cluster.rot(node, chunk, (100 + 128 * node) * KIB));
    cluster.expect("/file", 400 * KIB).await;
    cluster.client().fsck(path("/"), true).await.unwrap();
    await_healed(&cluster, chunk, &original).await;
}

#[tokio::test]
async fn repair_never_spreads_rot_and_never_deletes_the_last_damaged_copy() {
    let cluster = Cluster::start(3, &["chunk-size=1MiB", "replicas=1"]).await;
    let client = cluster.client();
    let chunk = cluster.put("/file", 200 * KIB).await[0];
    let holder = cluster.holders(chunk)[0];
    cluster.rot(holder, chunk, 150 * KIB);
    client.set_replicas(path("/file"), 3).await.unwrap();
    eventually("a copy finds the rot", async || cluster.files_in("quarantine") == 1).await;

    // By the time that a later file has been repaired, the leader has had its chance to do harm.
    let later = cluster.put("/later", 10).await[0];
    client.set_replicas(path("/later"), 3).await.unwrap();
    eventually("the later file is copied", async || cluster.holders(later).len() == 3).await;
    assert_eq!((cluster.holders(chunk), cluster.files_in("quarantine")), (vec![], 1));
    let mut start = client.open(path("/file")).await.unwrap();
    assert_eq!(start.next().await.unwrap().unwrap().len(), 128 * KIB);
    let error = start.next().await.unwrap_err().to_string();
    assert!(error.contains("bytes 131072 to 204800 of /file") && error.contains("damaged"), "{error}");
}

#[tokio::test]
async fn scrubbing_finds_rot_and_loss_that_nobody_reads() {
    let cluster = Cluster::start(3, &["scrub-every=500ms"]).await;
    let chunks = cluster.put("/file", 100 * KIB).await;
    let originals = [0, 1].map(|index| fs::read(cluster.replica(0, chunks[index])).unwrap());
    cluster.rot(1, chunks[0], 1000);
    fs::remove_file(cluster.replica(2, chunks[1])).unwrap();
    for (chunk, original) in chunks.into_iter().zip(originals) {
        await_healed(&cluster, chunk, &original).await;
    }
}

#[tokio::test]
async fn a_replica_that_a_task_suspects_is_checked_and_replaced() {
    let cluster = Cluster::start(3, &[]).await;
    let chunk = cluster.put("/file", 1000).await[0];
    let original = fs::read(cluster.replica(0, chunk)).unwrap();
    cluster.rot(0, chunk, 500);
    cluster.node(0).suspect(chunk);
    await_healed(&cluster, chunk, &original).await;
}

#[tokio::test]
async fn a_dead_nodes_chunks_are_re_replicated_and_the_excess_goes_when_it_returns() {
    let mut cluster = Cluster::start(4, &["dead-after=1s", "repair-after=0s"]).await;
    let chunks = cluster.put("/file", 1000 * KIB).await;
    cluster.kill_node(0);
    eventually("the others hold everything", async || {
        chunks.iter().all(|&chunk| cluster.holders(chunk).ends_with(&[1, 2, 3]))
    })
    .await;
    cluster.start_node(0).await;
    eventually("each chunk has three replicas", async || chunks.iter().all(|&chunk| cluster.holders(chunk).len() == 3))
        .await;
    assert!(cluster.client().fsck(path("/"), true).await.unwrap().is_healthy());
}

#[tokio::test]
async fn the_status_never_lists_a_node_whose_revocation_has_returned() {
    let cluster = Cluster::start(4, &[]).await;
    let client = cluster.client();
    for left in (0..4).rev() {
        client.revoke(&cluster.node(left).address().name).await.unwrap();
        assert_eq!(client.status().await.unwrap().nodes.len(), left);
    }
}
