//! Checks the CRCs of segments that arrive back to back, in blocks of any size.

use chunkmill_task::protocol::Segment;

pub struct SegmentChecker {
    segments: Vec<Segment>,
    hasher: crc32fast::Hasher,
    /// How much of the first unfinished segment has arrived.
    arrived: u64,
    /// For each segment that has arrived whole, whether it is intact.
    pub verdicts: Vec<bool>,
}

impl SegmentChecker {
    pub fn new(segments: Vec<Segment>) -> Self {
        let mut checker = Self { segments, hasher: crc32fast::Hasher::new(), arrived: 0, verdicts: Vec::new() };
        checker.update(&[]);
        checker
    }

    pub fn update(&mut self, mut block: &[u8]) {
        while let Some(segment) = self.segments.get(self.verdicts.len()) {
            let (part, rest) = block.split_at((segment.bytes - self.arrived).min(block.len() as u64) as usize);
            self.hasher.update(part);
            (self.arrived, block) = (self.arrived + part.len() as u64, rest);
            if self.arrived < segment.bytes {
                return;
            }
            self.verdicts.push(std::mem::take(&mut self.hasher).finalize() == segment.crc);
            self.arrived = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_segment_is_judged_alone_however_the_blocks_fall() {
        let parts: [&[u8]; 5] = [b"", b"first", b"", b"second", b"third"];
        let segments = parts.map(|part| Segment { bytes: part.len() as u64, crc: crc32fast::hash(part) });
        for block_bytes in 1..=16 {
            let mut checker = SegmentChecker::new(segments.into());
            b"firstsecOndthird".chunks(block_bytes).for_each(|block| checker.update(block));
            assert_eq!(checker.verdicts, [true, true, true, false, true], "{block_bytes}");
        }
    }
}
