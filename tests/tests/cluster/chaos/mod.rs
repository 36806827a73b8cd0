//! Faults at random on real processes, under clients that keep a record of what was acknowledged.
//!
//! `CHUNKMILL_FAULTS` says how many, and `CHUNKMILL_SEED` repeats their choice, though not their timing.

mod faults;
mod files;
mod jobs;
mod records;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use chunkmill_tests::{CHUNK_BYTES, Cluster, announce, number_from, python, seed, wait_until, wait_up_to};
use fastrand::Rng;

use self::faults::Faults;
use self::files::FileClient;
use self::jobs::{JobClient, Kind};
use self::records::RecordClient;

const OPTIONS: &str = "--masters 3 --nodes 5 --racks 2 --slots 1 \
    --set dead-after=1s --set repair-after=1s --set scrub-every=20s --set trash-for=1s";
const FAULTS_BY_DEFAULT: u64 = 12;
const FILE_CLIENTS: u64 = 3;
const RECORD_CLIENTS: u64 = 2;
/// The chunks of a killed client go only after a minute, which a short run does not wait for.
const LONG_RUN: Duration = Duration::from_secs(120);
/// The cluster keeps what Python programs have sent it: `chunkmill` and `cloudpickle`.
const KEPT_PACKAGES: u64 = 2;

/// Stops the clients even if the thread that makes the faults panics.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Whether each chunk has three replicas, and belongs to a file or to a kept package. `None` if the master cannot say.
fn has_no_garbage(cluster: &Cluster) -> Option<bool> {
    let chunks = cluster.status()["health"]["chunks"].as_u64()?;
    let of_files = cluster.dfs(["fsck", "--json"]).outcome().json()["chunks"].as_u64()?;
    let space = cluster.dfs(["df"]).json();
    let packages: u64 = space["scratch"].as_array()?.iter().map(|holder| holder["files"].as_u64().unwrap()).sum();
    let of_packages = space["scratch_bytes"].as_u64()? / CHUNK_BYTES as u64 + packages;
    Some(cluster.replica_count() as u64 == 3 * chunks && packages <= KEPT_PACKAGES && chunks <= of_files + of_packages)
}

#[test]
fn nothing_acknowledged_is_lost() {
    let kinds = [Some(Kind::BuiltIn), python::interpreter().map(Kind::Python)];
    let cluster = Cluster::start(OPTIONS);
    let (start, mut rng) = (Instant::now(), Rng::with_seed(seed()));
    let mut faults = Faults::new(&cluster, rng.fork());
    let mut clients: Vec<_> = (0..FILE_CLIENTS).map(|number| FileClient::new(&cluster, number, rng.fork())).collect();
    let mut appenders: Vec<_> = (0..RECORD_CLIENTS).map(|number| RecordClient::new(&cluster, number)).collect();
    let mut jobs: Vec<_> = kinds.into_iter().flatten().map(|kind| JobClient::new(&cluster, kind, rng.fork())).collect();

    let stop = AtomicBool::new(false);
    let repeat = |step: &mut dyn FnMut()| {
        let _stop = StopOnDrop(&stop);
        while !stop.load(Ordering::Relaxed) {
            step();
        }
    };
    std::thread::scope(|scope| {
        for client in &mut clients {
            scope.spawn(|| repeat(&mut || client.step()));
        }
        for appender in &mut appenders {
            scope.spawn(|| repeat(&mut || appender.step()));
        }
        for client in &mut jobs {
            scope.spawn(|| repeat(&mut || client.step()));
        }
        let _stop = StopOnDrop(&stop);
        let wanted = number_from("CHUNKMILL_FAULTS").unwrap_or(FAULTS_BY_DEFAULT);
        while faults.count() < wanted && !stop.load(Ordering::Relaxed) {
            faults.step();
        }
        faults.heal();
    });

    wait_until("every replica is sound", || cluster.dfs(["fsck", "--verify"]).outcome().status == Some(0));
    clients.iter_mut().for_each(FileClient::audit);
    appenders.iter().for_each(RecordClient::audit);
    jobs.iter_mut().for_each(JobClient::audit);
    if start.elapsed() > LONG_RUN {
        wait_up_to(LONG_RUN, "orphans and surplus replicas are collected", || has_no_garbage(&cluster)?.then_some(()));
    }
    let total = |count: fn(&FileClient) -> usize| clients.iter().map(count).sum::<usize>();
    announce(&format!(
        "{faults} in {:.0?}; {} changes acknowledged, {} in doubt, {} reads compared, {} reads failed, \
         {} records appended, {}",
        start.elapsed(),
        total(|client| client.acknowledged),
        total(|client| client.doubts.len()),
        total(|client| client.reads),
        total(|client| client.failed_reads),
        appenders.iter().map(|appender| appender.acknowledged.len()).sum::<usize>(),
        Vec::from_iter(jobs.iter().map(JobClient::tally)).join(", "),
    ));
}
