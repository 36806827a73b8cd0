//! The leader keeps copies of the metadata on three nodes.

use std::fs;
use std::os::unix::fs::MetadataExt;

use chunkmill_dfs_client::ConnectionExt;
use chunkmill_dfs_node::metadata_copy::{copy_path, rebuild};
use chunkmill_dfs_protocol::CopyFetchProtocol;
use chunkmill_dfs_state::DfsState;
use futures_util::future::try_join_all;

use crate::harness::{Cluster, KIB, eventually, path};

/// Waits until so many nodes, and no others that are up, have a copy, and it has every change.
async fn await_copies(cluster: &Cluster, count: usize) -> Vec<usize> {
    let (client, mut copies) = (cluster.client(), Vec::new());
    eventually("the copies are up to date", async || {
        copies = client.status().await.unwrap().metadata_copies;
        copies.len() == count && copies.iter().all(|copy| copy.lag.is_some_and(|lag| lag.is_zero()))
    })
    .await;
    copies.iter().map(|copy| copy.node["node-".len()..].parse().unwrap()).collect()
}

fn files_in_copy(cluster: &Cluster, node: usize) -> u64 {
    let mut rebuilt = rebuild::<DfsState>(&copy_path(&cluster.node_folder(node))).unwrap();
    assert!(rebuilt.fault.is_none(), "{:?}", rebuilt.fault);
    rebuilt.state.machine().namespace().space().files.files
}

#[tokio::test]
async fn a_copy_grows_by_the_changes_alone_until_a_new_snapshot_is_smaller() {
    let cluster = Cluster::start(1, &["replicas=1"]).await;
    let (client, file) = (cluster.client(), || copy_path(&cluster.node_folder(0)).metadata().unwrap());
    let (name, key) = (path("/a"), "k".repeat(8000));
    let change = async |times| try_join_all((0..times).map(|_| client.set_attribute(&name, &key, None))).await;
    cluster.put("/a", 1).await;
    await_copies(&cluster, 1).await;
    let before = file();
    change(10).await.unwrap();
    await_copies(&cluster, 1).await;
    assert_eq!(file().ino(), before.ino());
    assert!((80_000..90_000).contains(&(file().len() - before.len())));

    for _ in 0..88 {
        change(25).await.unwrap();
    }
    eventually("a snapshot has replaced the changes", async || file().ino() != before.ino()).await;
    cluster.put("/b", 1).await;
    await_copies(&cluster, 1).await;
    assert!(file().len() < 2048 * KIB as u64);
    assert_eq!(files_in_copy(&cluster, 0), 2);
}

#[tokio::test]
async fn copies_follow_a_new_leader_and_move_off_a_dead_node() {
    let mut cluster = Cluster::plan(3, 4, &["dead-after=1s"]).launch().await;
    cluster.put("/a", 1).await;
    let dead = await_copies(&cluster, 3).await[0];
    cluster.kill_master(cluster.leader().await).await;
    cluster.kill_node(dead);
    cluster.await_nodes(3).await;
    cluster.put("/b", 1).await;
    for node in await_copies(&cluster, 3).await {
        assert_eq!(files_in_copy(&cluster, node), 2);
    }
    cluster.start_node(dead).await;
    let has_copy = |node: &usize| copy_path(&cluster.node_folder(*node)).exists();
    eventually("the fourth copy is discarded", async || (0..4).filter(has_copy).count() == 3).await;
    assert!(!cluster.client().status().await.unwrap().health.safe_mode);
}

#[tokio::test]
async fn an_old_or_empty_master_overwrites_no_copy_until_it_is_released() {
    for is_empty in [true, false] {
        let mut cluster = Cluster::start(1, &["replicas=1"]).await;
        let (folder, backup) = (cluster.master_folder(0), cluster.master_folder(0).with_file_name("backup"));
        cluster.put("/a", 1).await;
        cluster.client().backup(&backup).await.unwrap();
        cluster.put("/b", 1).await;
        await_copies(&cluster, 1).await;
        cluster.kill_master(0).await;
        fs::remove_dir_all(&folder).unwrap();
        match is_empty {
            true => chunkmill_raft::form::<DfsState>(&folder, &cluster.addresses).unwrap(),
            false => chunkmill_raft::restore::<DfsState>(&folder, &cluster.addresses, &backup).unwrap(),
        }
        cluster.start_master(0).await;

        let client = cluster.client();
        eventually("the copy is found to be newer", async || {
            let status = client.status().await.unwrap();
            status.health.safe_mode && status.metadata_copies.iter().any(|copy| copy.is_newer)
        })
        .await;
        assert_eq!(files_in_copy(&cluster, 0), 2);
        client.release().await.unwrap();
        await_copies(&cluster, 1).await;
        assert_eq!(files_in_copy(&cluster, 0), u64::from(!is_empty));
    }
}

#[tokio::test]
async fn a_copy_is_given_to_no_user_and_to_a_node_only_while_no_master_runs() {
    let mut cluster = Cluster::start(2, &[]).await;
    let (user, node) = (cluster.user("eve", &["/"], &[]).await, cluster.node(1).client());
    await_copies(&cluster, 2).await;
    let holder = cluster.nodes[0].address;
    let fetch = async |client: &chunkmill_dfs::Client| {
        client.masters().endpoint().call::<CopyFetchProtocol>(holder, &(), chunkmill_common::testing::DEADLINE).await
    };
    assert!(fetch(&node).await.unwrap().unwrap_err().to_string().contains("still reaches the master"));
    cluster.kill_master(0).await;
    eventually("the node gets it", async || fetch(&node).await.unwrap().is_ok_and(|it| it.starts_with(b"CMmc"))).await;
    assert!(fetch(&user).await.unwrap_err().to_string().contains("does not allow"));
}

#[tokio::test]
async fn a_copy_that_leads_to_another_state_is_used_up_to_its_last_matching_digest() {
    let cluster = Cluster::start(1, &["replicas=1"]).await;
    let (file, mut ends) = (copy_path(&cluster.node_folder(0)), Vec::new());
    for name in ["/a", "/b", "/c"] {
        cluster.put(name, 1).await;
        await_copies(&cluster, 1).await;
        ends.push(file.metadata().unwrap().len() as usize);
    }
    let (mut bytes, spliced) = (fs::read(&file).unwrap(), file.with_extension("spliced"));
    bytes.drain(ends[0]..ends[1]);
    fs::write(&spliced, bytes).unwrap();
    let mut rebuilt = rebuild::<DfsState>(&spliced).unwrap();
    assert!(rebuilt.fault.unwrap().to_string().contains("another state"));
    assert_eq!(rebuilt.state.machine().namespace().space().files.files, 1);
}
