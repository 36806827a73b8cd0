//! Clients that keep a master busy, and one that times single requests meanwhile.

use std::cell::Cell;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use chunkmill_dfs::{Client, DfsPath, IfExists, WriteOptions};
use futures_util::future::join_all;

const CLIENTS: usize = 16;
const OPEN_PER_CLIENT: usize = 64;
const PROBE_EVERY: Duration = Duration::from_millis(2);

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

/// Makes `count` requests from clients that each have a connection of their own. Returns the requests per second.
pub fn rate(cluster: &Path, count: u64, request: impl AsyncFn(&Client, u64)) -> f64 {
    block_on(async {
        let clients = [(); CLIENTS].map(|()| Client::connect(cluster).unwrap());
        let (began, next) = (Instant::now(), Cell::new(0));
        let ask = async |client| {
            while next.get() < count {
                request(client, next.replace(next.get() + 1)).await;
            }
        };
        join_all(clients.iter().cycle().take(CLIENTS * OPEN_PER_CLIENT).map(ask)).await;
        count as f64 / began.elapsed().as_secs_f64()
    })
}

/// The milliseconds that the slowest lookup or create took while `work` ran.
pub fn longest_wait_during(cluster: &Path, work: impl FnOnce()) -> f64 {
    let (is_over, path) = (AtomicBool::new(false), DfsPath::parse("/probe").unwrap());
    let probe = async || {
        let (client, mut longest) = (Client::connect(cluster).unwrap(), Duration::ZERO);
        client.settings().await.unwrap();
        while !is_over.load(Ordering::Relaxed) {
            let began = Instant::now();
            client.write(&path, WriteOptions::default().if_exists(IfExists::ReplaceFile), &[]).await.unwrap();
            let created = Instant::now();
            client.stat(&path).await.unwrap();
            longest = longest.max(created - began).max(created.elapsed());
            tokio::time::sleep(PROBE_EVERY).await;
        }
        longest.as_secs_f64() * 1000.0
    };
    std::thread::scope(|scope| {
        let probing = scope.spawn(|| block_on(probe()));
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_over.store(true, Ordering::Relaxed);
        outcome.and(probing.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
