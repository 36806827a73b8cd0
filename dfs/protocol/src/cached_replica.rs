//! Which replica of a new chunk stays in its node's page cache. Writers, readers and the scheduler each work that out
//! for themselves, so nothing is recorded. Once a chunk's replicas have changed, they may be wrong, which only costs a
//! read from a disk.

use chunkmill_dfs_state::{ChunkId, NodeAddress, WriteId};

/// The name of the one of `holders` that caches the chunk, in whatever order they are given. Chunks of a file that are
/// on the same nodes take turns, so that each node gets an equal share of the reads.
pub fn caching_node<'a>(chunk: ChunkId, holders: impl IntoIterator<Item = &'a NodeAddress>) -> Option<&'a str> {
    let mut names = Vec::from_iter(holders.into_iter().map(|node| node.name.as_str()));
    names.sort_unstable();
    let turn = u128::from(chunk.write().0.serial) + chunk.to_u128() % u128::from(WriteId::CHUNK_IDS);
    Some(names[turn.checked_rem(names.len() as u128)? as usize])
}

#[cfg(test)]
mod tests {
    use chunkmill_dfs_state::LogPosition;

    use super::*;

    #[test]
    fn nodes_take_turns_whatever_the_order_of_the_chain() {
        let node = |name: &str| NodeAddress::new(name, "rack", ([127, 0, 0, 1], 1).into());
        let chunk = |serial, number| WriteId(LogPosition { serial, era: 7 }).chunk(number).unwrap();
        for chain in [["a", "b", "c"].map(node), ["c", "a", "b"].map(node)] {
            let of_one_file = [0, 1, 2, 3].map(|number| caching_node(chunk(9, number), &chain).unwrap());
            let of_three_files = [9, 10, 11].map(|serial| caching_node(chunk(serial, 0), &chain).unwrap());
            assert_eq!((of_one_file, of_three_files), (["a", "b", "c", "a"], ["a", "b", "c"]));
        }
        assert_eq!(caching_node(chunk(9, 0), []), None);
    }
}
