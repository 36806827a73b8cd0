//! Which reduce task gets a key.

use crate::cpu::load_exactly;

/// The default partitioner: the high half of XXH3-64, modulo the number of partitions.
///
/// It is part of version 1 of the task protocol. Maps of one job run on different machines, and kept map outputs
/// come from earlier builds, so it is the same everywhere and for ever.
#[inline]
pub fn hash_partition(group: &[u8], partitions: u32) -> u32 {
    if partitions == 1 {
        return 0;
    }
    let hash = (xxhash_rust::xxh3::xxh3_64(group) >> 32) as u32;
    // The default number of partitions is a power of two, which needs no division.
    if partitions & (partitions - 1) == 0 { hash & (partitions - 1) } else { hash % partitions }
}

/// Partitions that are ranges of keys. Each boundary is the least key of the partition after it.
pub(crate) struct RangePartitioner {
    boundaries: Vec<Vec<u8>>,
    prefixes: Vec<u64>,
}

impl RangePartitioner {
    pub fn new(boundaries: Vec<Vec<u8>>) -> Self {
        Self { prefixes: boundaries.iter().map(|boundary| prefix(boundary)).collect(), boundaries }
    }

    #[inline]
    pub fn partition(&self, group: &[u8]) -> u32 {
        let prefix = prefix(group);
        let below = self.prefixes.partition_point(|&boundary| boundary < prefix);
        if self.prefixes.get(below) != Some(&prefix) {
            return below as u32;
        }
        (below + self.boundaries[below..].partition_point(|boundary| boundary.as_slice() <= group)) as u32
    }
}

#[inline]
fn prefix(bytes: &[u8]) -> u64 {
    bytes.first_chunk().map_or_else(|| (load_exactly(bytes) as u64).swap_bytes(), |eight| u64::from_be_bytes(*eight))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those of the reference C implementation of XXH3.
    #[test]
    fn the_hash_never_changes() {
        let keys: [&[u8]; 4] = [b"", b"the", b"a key of more than sixteen bytes", &[0xff; 300]];
        assert_eq!(keys.map(|key| hash_partition(key, 5000)), [709, 3131, 568, 4290]);
        assert_eq!(keys.map(|key| hash_partition(key, 8)), [709, 3131, 568, 4290].map(|partition| partition % 8));
    }

    #[test]
    fn a_key_goes_after_every_boundary_that_is_not_above_it() {
        let keys = ["", "\0", "a", "a\0", "abcdefgh", "abcdefgh\0", "abcdefghi", "abcdefgi", "b"];
        let boundaries = ["\0", "a\0", "abcdefgh\0", "abcdefgh\0", "abcdefghi"];
        let ranges = RangePartitioner::new(boundaries.map(Vec::from).to_vec());
        for key in keys {
            let expected = boundaries.iter().filter(|&&boundary| boundary <= key).count();
            assert_eq!(ranges.partition(key.as_bytes()) as usize, expected, "{key:?}");
        }
    }
}
