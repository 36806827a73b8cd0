//! The locations of map outputs, as the leader sends them to workers.

use std::net::SocketAddr;

use bytes::Bytes;
use chunkmill_common::codec::{self, CodecError};
use chunkmill_mapreduce_state::ids::MapOutputId;
use serde::{Deserialize, Serialize};

/// Which worker holds the output of one map.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MapOutputLocation {
    pub map: u32,
    pub name: MapOutputId,
    /// The leader's number for the worker.
    pub holder: u32,
    /// Absent under `--local`, where there is one worker.
    pub address: Option<SocketAddr>,
}

/// Locations, encoded back to back. Every worker with a reducer gets every location, so each is encoded only once.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(try_from = "Bytes")]
pub struct MapOutputLocations(Bytes);

impl MapOutputLocations {
    pub fn encoded_bytes(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = MapOutputLocation> {
        decode(&self.0).map(|location| location.expect("a list is checked when it is made"))
    }

    pub fn followed_by(&self, later: &Self) -> Self {
        Self([&self.0[..], &later.0].concat().into())
    }
}

fn decode(mut bytes: &[u8]) -> impl Iterator<Item = Result<MapOutputLocation, CodecError>> {
    std::iter::from_fn(move || (!bytes.is_empty()).then(|| codec::decode_from(&mut bytes)))
}

impl From<&[MapOutputLocation]> for MapOutputLocations {
    fn from(locations: &[MapOutputLocation]) -> Self {
        Self(locations.iter().flat_map(codec::encode).collect())
    }
}

impl TryFrom<Bytes> for MapOutputLocations {
    type Error = CodecError;

    fn try_from(bytes: Bytes) -> Result<Self, CodecError> {
        decode(&bytes).try_for_each(|location| location.map(drop))?;
        Ok(Self(bytes))
    }
}

impl std::fmt::Debug for MapOutputLocations {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joined_lists_arrive_in_order_and_a_cut_one_is_refused() {
        let address = Some(SocketAddr::from(([10, 0, 0, 1], 7000)));
        let locations = [0, 1, 70_000].map(|map| {
            let name = MapOutputId { split_key: map.into(), digest: u64::MAX };
            MapOutputLocation { map, name, holder: map, address }
        });
        let joined = MapOutputLocations::from(&locations[..1]).followed_by(&locations[1..].into());
        let received: MapOutputLocations = codec::decode(&codec::encode(&joined)).unwrap();
        assert_eq!(Vec::from_iter(received.iter()), locations);
        assert!(codec::decode::<MapOutputLocations>(&codec::encode(&joined.0.slice(..joined.0.len() - 1))).is_err());
    }
}
