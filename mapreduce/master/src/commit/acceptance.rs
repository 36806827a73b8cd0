//! Decides whether an attempt's result may be committed for its task.
//!
//! A map may run several times, and need not give the same output each time. A job's output is right only if all its
//! reduces read the same version of every map. So a job tracks the digest of each map's committed output, and accepts
//! a reduce only if it read exactly those. The job table checks this again before it publishes.

use chunkmill_mapreduce_state::TaskOutput;
use chunkmill_mapreduce_state::ids::MapOutputsDigest;

/// The versions of one job's maps that are committed. The scheduler updates it without waiting for the log.
pub struct CommittedMaps {
    maps: Vec<MapCommit>,
    count: u32,
    hash: MapOutputsDigest,
}

#[derive(Clone, Copy, Default)]
struct MapCommit {
    is_committed: bool,
    /// Of the latest committed output. It is remembered when the output is lost, since reducers may have read it.
    digest: Option<u64>,
}

impl CommittedMaps {
    pub fn new(maps: usize) -> Self {
        Self { maps: vec![MapCommit::default(); maps], count: 0, hash: MapOutputsDigest::default() }
    }

    /// Whether a successful attempt may be committed. Only a reduce that read an outdated map output may not.
    pub fn accepts(&self, output: &TaskOutput) -> bool {
        match output {
            TaskOutput::Reduced { read, .. } => *read == self.hash(),
            _ => true,
        }
    }

    /// Whether an output with this digest is another version of the map than reducers may have read.
    pub fn conflicts_with(&self, map: u32, digest: u64) -> bool {
        self.digest(map).is_some_and(|committed| committed != digest)
    }

    /// How many maps are committed, whether or not their outputs have been lost since.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// What a reduce reports if it has read the committed version of every map.
    pub fn hash(&self) -> MapOutputsDigest {
        self.hash
    }

    pub fn is_committed(&self, map: u32) -> bool {
        self.maps[map as usize].is_committed
    }

    pub fn digest(&self, map: u32) -> Option<u64> {
        self.maps[map as usize].digest
    }

    pub fn set_committed(&mut self, map: u32, is_committed: bool) {
        let was = std::mem::replace(&mut self.maps[map as usize].is_committed, is_committed);
        self.count = self.count + u32::from(is_committed) - u32::from(was);
    }

    pub fn set_digest(&mut self, map: u32, digest: Option<u64>) {
        if let Some(old) = std::mem::replace(&mut self.maps[map as usize].digest, digest) {
            self.hash.remove(map, old);
        }
        if let Some(new) = digest {
            self.hash.add(map, new);
        }
    }
}
