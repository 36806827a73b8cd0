//! The master as a process of its own, measured from outside over QUIC.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use chunkmill_common::identity::{Authority, ClusterFolder};
use chunkmill_dfs::{Client, ClusterStatus, DfsPath, Removal, WriteOptions};
use futures_util::future::try_join_all;
use serde::Serialize;

use super::fleet::Fleet;
use super::load::{block_on, longest_wait_during, rate};
use super::population::{LARGE_FOLDER, Population, Shape};
use crate::{Cluster, wait_up_to};

const MASTER: &str = "master-1";
const TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Debug, Serialize)]
pub struct DaemonFigures {
    /// The memory of the whole process, once it knows every replica's location.
    pub memory_bytes_per_file: u64,
    pub snapshot_bytes_per_file: u64,
    pub stats_per_second: f64,
    /// Unlike a stat, an open also gets the chunk's locations and a ticket.
    pub opens_per_second: f64,
    pub creates_per_second: f64,
    /// The restart times after `kill -9`, with the creates still in the log: until the master answers, and until every
    /// node has reported its replicas.
    pub restart_serving_seconds: f64,
    pub restart_located_seconds: f64,
    pub wait_during_snapshot_ms: f64,
    pub wait_during_report_ms: f64,
    pub wait_during_listing_ms: f64,
    pub wait_during_removal_ms: f64,
}

pub fn measure(cluster: &Cluster, Population { shape, dfs, replicas }: Population) -> DaemonFigures {
    let (folder, masters) = (cluster.folder(), ClusterFolder::load(cluster.folder()).unwrap().masters);
    fs::remove_dir_all(cluster.member_folder(MASTER).join("raft")).unwrap();
    let state = chunkmill_mapreduce_state::Cluster::from(dfs);
    chunkmill_raft::form_with(cluster.member_folder(MASTER), &masters, state).unwrap();
    let fleet = Fleet::start(&Authority::load(folder).unwrap(), &masters, replicas);
    cluster.restart(MASTER);
    await_health(cluster, shape);
    let memory_bytes_per_file = resident_bytes(cluster.pid(MASTER)) / shape.files;

    let any_file = || shape.path_of(fastrand::u64(..shape.files));
    let stats_per_second =
        rate(folder, shape.files / 40, async |client, _| drop(client.stat(any_file()).await.unwrap()));
    let opens_per_second =
        rate(folder, shape.files / 40, async |client, _| drop(client.open(any_file()).await.unwrap()));
    let creates_per_second = rate(folder, shape.files / 100, async |client, number| {
        client.write(path(&format!("/new/{}/{number}", number % 100)), WriteOptions::default(), &[]).await.unwrap();
    });

    cluster.kill(MASTER);
    let began = Instant::now();
    cluster.restart(MASTER);
    let created = ask(cluster, async |client| client.usage(path("/new")).await.unwrap().files);
    assert_eq!(created, shape.files / 100, "every create was durable");
    let restart_serving_seconds = began.elapsed().as_secs_f64();
    await_status(cluster, "every node has reported", |status| status.nodes.iter().all(|node| node.reported));
    let restart_located_seconds = began.elapsed().as_secs_f64();
    await_health(cluster, shape);

    DaemonFigures {
        memory_bytes_per_file,
        snapshot_bytes_per_file: snapshot(cluster).len() / shape.files,
        stats_per_second,
        opens_per_second,
        creates_per_second,
        restart_serving_seconds,
        restart_located_seconds,
        wait_during_snapshot_ms: longest_wait_during(folder, || cause_snapshot(cluster)),
        wait_during_report_ms: longest_wait_during(folder, || {
            let incarnation = fleet.restart_one();
            await_status(cluster, "the node is back", |status| {
                status.nodes.iter().any(|node| node.incarnation == incarnation)
            });
            await_health(cluster, shape);
        }),
        wait_during_listing_ms: longest_wait_during(folder, || {
            let listed = ask(cluster, async |client| client.list(path(LARGE_FOLDER)).await.unwrap());
            assert_eq!(listed.len() as u64, shape.in_large_folder());
        }),
        wait_during_removal_ms: longest_wait_during(folder, || {
            let removal = Removal::default().recursive(true).skip_trash(true);
            ask(cluster, async |client| client.remove(path(LARGE_FOLDER), removal).await.unwrap());
            let are_gone = || fleet.deleted_replicas() == 3 * shape.in_large_folder();
            wait_up_to(TIMEOUT, "the nodes have deleted the folder's replicas", || are_gone().then_some(()));
        }),
    }
}

/// Fills the log until the master has written a snapshot, and has dropped the log behind it.
fn cause_snapshot(cluster: &Cluster) {
    let (before, draft) = (snapshot(cluster).ino(), cluster.member_folder(MASTER).join("raft/snapshot.draft"));
    let is_replaced = || snapshot(cluster).ino() != before;
    ask(cluster, async |client| {
        while !draft.exists() && !is_replaced() {
            let fill = [(); 8].map(|()| client.set_attribute(path("/new"), "filler", Some(&[0; 8000])));
            try_join_all(fill).await.unwrap();
        }
    });
    wait_up_to(TIMEOUT, "the snapshot is written", || is_replaced().then_some(()));
    let log_bytes = || -> u64 {
        let files = fs::read_dir(cluster.member_folder(MASTER).join("raft/log")).unwrap();
        files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum()
    };
    wait_up_to(TIMEOUT, "the log is dropped", || (log_bytes() < 15 << 20).then_some(()));
}

fn snapshot(cluster: &Cluster) -> fs::Metadata {
    cluster.member_folder(MASTER).join("raft/snapshot").metadata().unwrap()
}

fn await_health(cluster: &Cluster, shape: Shape) {
    await_status(cluster, "every chunk has three locations", |ClusterStatus { health, nodes, .. }| {
        let is_whole = health.complete && health.under_replicated + health.missing == 0;
        is_whole && health.chunks == shape.files && nodes.iter().all(|node| node.reported)
    });
}

fn await_status(cluster: &Cluster, what: &str, is_it: impl Fn(&ClusterStatus) -> bool) {
    ask(cluster, async |client| {
        let deadline = Instant::now() + TIMEOUT;
        while !is_it(&client.status().await.unwrap()) {
            assert!(Instant::now() < deadline, "waited in vain for: {what}");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    });
}

fn ask<T>(cluster: &Cluster, work: impl AsyncFnOnce(&Client) -> T) -> T {
    block_on(async { work(&Client::connect(cluster.folder()).unwrap()).await })
}

fn path(text: &str) -> DfsPath {
    text.parse().unwrap()
}

fn resident_bytes(pid: u32) -> u64 {
    let statm = fs::read_to_string(format!("/proc/{pid}/statm")).unwrap();
    statm.split(' ').nth(1).unwrap().parse::<u64>().unwrap() * rustix::param::page_size() as u64
}
