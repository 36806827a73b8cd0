//! The map output locations that the workers have been sent. All get the same bytes in the same order, so those are
//! decoded only once, and each worker only counts how many bytes it has received.

use chunkmill_mapreduce_protocol::output_locations::{MapOutputLocation, MapOutputLocations};
use chunkmill_mapreduce_state::ids::MapOutputsDigest;

pub(super) struct KnownLocations {
    pub messages: u64,
    pub bytes: u64,
    read_bytes: usize,
    /// Each map's location. Absent unless its output is on a live worker.
    by_map: Vec<Option<MapOutputLocation>>,
    missing: usize,
    hash: MapOutputsDigest,
}

fn node_of(location: &MapOutputLocation) -> usize {
    location.address.expect("a cluster's workers have addresses").port().into()
}

impl KnownLocations {
    pub fn new(maps: u32) -> Self {
        let (missing, hash) = (maps as usize, MapOutputsDigest::default());
        Self { messages: 0, bytes: 0, read_bytes: 0, by_map: vec![None; missing], missing, hash }
    }

    /// Records that a worker has received `list`, which brings its total to `heard_bytes`.
    pub fn hear(&mut self, list: &MapOutputLocations, heard_bytes: usize, is_up: impl Fn(usize) -> bool) {
        self.messages += 1;
        self.bytes += list.encoded_bytes() as u64;
        if heard_bytes > self.read_bytes {
            self.read_bytes = heard_bytes;
            list.iter().for_each(|location| self.set(location.map, is_up(node_of(&location)).then_some(location)));
        }
    }

    /// Returns the leader's number for the worker, if it held any output.
    pub fn lose(&mut self, node: usize) -> Option<u32> {
        let lost = Vec::from_iter(self.by_map.iter().flatten().filter(|location| node_of(location) == node).copied());
        lost.iter().for_each(|location| self.set(location.map, None));
        lost.first().map(|location| location.holder)
    }

    /// The hash of all map outputs, if a worker that has received `heard_bytes` knows a live location for each.
    pub fn whole_for(&self, heard_bytes: usize) -> Option<MapOutputsDigest> {
        (self.missing == 0 && heard_bytes == self.read_bytes).then_some(self.hash)
    }

    fn set(&mut self, map: u32, location: Option<MapOutputLocation>) {
        if let Some(old) = std::mem::replace(&mut self.by_map[map as usize], location) {
            self.hash.remove(map, old.name.digest);
            self.missing += 1;
        }
        if let Some(new) = location {
            self.hash.add(map, new.name.digest);
            self.missing -= 1;
        }
    }
}
