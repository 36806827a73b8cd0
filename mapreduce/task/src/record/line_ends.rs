//! Finds the LFs of a block some at a time. A search for each by itself would mispredict where it ends.

use crate::cpu;

/// So many bytes are scanned at a time. Their offsets fit a `u16`.
const SCAN_BYTES: usize = 1024;

/// The offset of each LF.
pub(super) struct LineEnds<'a> {
    bytes: &'a [u8],
    /// Where the last scan began, and where it ended.
    scanned: std::ops::Range<usize>,
    /// From the start of that scan. The scan may write past those that it finds.
    found: [u16; SCAN_BYTES + 2],
    count: usize,
    given: usize,
}

impl<'a> LineEnds<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, scanned: 0..0, found: [0; _], count: 0, given: 0 }
    }

    /// Finds at least one more, or else returns `None`.
    fn scan(&mut self) -> Option<()> {
        // This is quicker over a long line.
        let start = self.scanned.end + memchr::memchr(b'\n', &self.bytes[self.scanned.end..])?;
        let (chunks, _) = self.bytes[start..self.bytes.len().min(start + SCAN_BYTES)].as_chunks::<64>();
        let mut count = 0;
        self.found[0] = 0;
        for (offset, chunk) in (0..).step_by(64).zip(chunks) {
            let sixteens = chunk.as_chunks().0.iter().rev();
            let mut bits = sixteens.fold(0, |bits, sixteen| bits << 16 | u64::from(cpu::line_feeds(sixteen)));
            loop {
                // Two are written whether they exist or not, so that most chunks take the same way.
                for _ in 0..2 {
                    self.found[count] = offset + bits.trailing_zeros() as u16;
                    count += usize::from(bits != 0);
                    bits &= bits.wrapping_sub(1);
                }
                if bits == 0 {
                    break;
                }
            }
        }
        (self.scanned, self.count, self.given) = (start..start + (64 * chunks.len()).max(1), count.max(1), 0);
        Some(())
    }
}

impl Iterator for LineEnds<'_> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        if self.given == self.count {
            self.scan()?;
        }
        self.given += 1;
        Some(self.scanned.start + usize::from(self.found[self.given - 1]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_end_is_found_however_close_they_are() {
        let mut rng = fastrand::Rng::with_seed(1);
        for length in (0..200).chain(1000..1100).chain([20_000]) {
            for one_in in [1, 3, 70, 3000] {
                let bytes = Vec::from_iter((0..length).map(|_| if rng.u32(..one_in) == 0 { b'\n' } else { b'x' }));
                assert!(LineEnds::new(&bytes).eq((0..length).filter(|&at| bytes[at] == b'\n')), "{length} {one_in}");
            }
        }
    }
}
