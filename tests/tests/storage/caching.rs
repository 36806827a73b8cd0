//! Which replicas are written through the page cache.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use chunkmill_common::durable::{Disk, DiskCapacity, DurableFile, RealDisk};
use chunkmill_dfs_protocol::caching_node;
use chunkmill_dfs_protocol::transfer::PIECE_BYTES;
use chunkmill_dfs_state::NodeAddress;

use crate::harness::Cluster;

/// Counts the bytes that bypass the cache.
#[derive(Default)]
struct CountingDisk(Arc<AtomicUsize>);

struct CountingFile(Box<dyn DurableFile>, Arc<AtomicUsize>);

impl Disk for CountingDisk {
    fn create(&self, path: &Path) -> io::Result<Box<dyn DurableFile>> {
        Ok(Box::new(CountingFile(RealDisk.create(path)?, self.0.clone())))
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

impl Write for CountingFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl DurableFile for CountingFile {
    fn write_uncached(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.1.fetch_add(bytes.len(), Ordering::Relaxed);
        self.0.write_uncached(bytes)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.0.sync()
    }
}

#[tokio::test]
async fn only_the_replica_that_readers_expect_is_cached() {
    let mut cluster = Cluster::plan(1, 3, &["chunk-size=1MiB"]);
    let uncached: [Arc<AtomicUsize>; 3] = Default::default();
    cluster.nodes.iter_mut().zip(&uncached).for_each(|(node, bytes)| node.disk = Arc::new(CountingDisk(bytes.clone())));
    let cluster = cluster.launch().await;
    let nodes =
        [0, 1, 2].map(|index| NodeAddress::new(format!("node-{index}"), "rack-0", cluster.nodes[index].address));
    for name in ["/a", "/b", "/c"] {
        let chunk = cluster.put(name, PIECE_BYTES).await[0];
        let is_cached = |node: &NodeAddress| caching_node(chunk, &nodes) == Some(&node.name);
        let expected = nodes.each_ref().map(|node| if is_cached(node) { 0 } else { PIECE_BYTES });
        assert_eq!(uncached.each_ref().map(|bytes| bytes.swap(0, Ordering::Relaxed)), expected);
    }
}
