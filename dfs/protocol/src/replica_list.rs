//! Encodes a heartbeat's list of replicas. Ids mostly ascend and share their era, so each is sent as its difference from
//! the one before, which takes about a third of the bytes.

use chunkmill_dfs_state::ChunkId;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The state of one replica, as its node reports it. A repeated report is harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReplicaState {
    /// Sealed and synced.
    Good,
    /// Found corrupt, and kept until the leader has it deleted or a copy replaces it.
    Quarantined,
    Gone,
}

type Replica = (ChunkId, ReplicaState);

pub(crate) fn serialize<S: Serializer>(replicas: &[Replica], serializer: S) -> Result<S::Ok, S::Error> {
    let mut previous = (0, 0);
    serializer.collect_seq(replicas.iter().map(|(chunk, state)| {
        let (era, rest) = ((chunk.to_u128() >> 64) as u64, chunk.to_u128() as u64);
        let (last_era, last_rest) = std::mem::replace(&mut previous, (era, rest));
        (era ^ last_era, rest.wrapping_sub(last_rest), state)
    }))
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Replica>, D::Error> {
    let (mut era, mut rest) = (0_u64, 0_u64);
    let replica = |(era_change, step, state): (u64, u64, ReplicaState)| {
        (era, rest) = (era ^ era_change, rest.wrapping_add(step));
        (ChunkId::from_u128(u128::from(era) << 64 | u128::from(rest)), state)
    };
    Ok(Vec::deserialize(deserializer)?.into_iter().map(replica).collect())
}

#[cfg(test)]
mod tests {
    use chunkmill_common::codec;
    use serde::Serialize;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct List(#[serde(with = "super")] Vec<Replica>);

    #[test]
    fn ids_in_any_order_come_back_and_ascending_ones_are_short() {
        let list =
            |ids: Vec<u128>| List(ids.into_iter().map(|id| (ChunkId::from_u128(id), ReplicaState::Good)).collect());
        let mixed = list(vec![u128::MAX, 0, 7 << 64 | 5, 7 << 64 | 5, 3 << 64 | 9, 1]);
        assert_eq!(codec::decode::<List>(&codec::encode(&mixed)).unwrap(), mixed);
        let ascending = list((0..100).map(|number| u128::MAX / 3 + (number << 28)).collect());
        assert!(codec::encode(&ascending).len() < 800);
    }
}
