//! Splitting text into words, 64 bytes at a time.

use crate::cpu;

/// The runs of bytes between ASCII white space: space, TAB, LF, VT, FF and CR.
///
/// ```
/// # use chunkmill_task::words;
/// assert!(words(b" to be,\tor\n").eq([&b"to"[..], b"be,", b"or"]));
/// ```
#[inline]
pub fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut edges = WordBoundaries { text, scanned: 0, bits: 0, after_space: 1 };
    std::iter::from_fn(move || {
        let start = edges.next()?;
        Some(&text[start..edges.next().unwrap_or(text.len())])
    })
}

/// The offsets at which white space turns into a word or back.
struct WordBoundaries<'a> {
    text: &'a [u8],
    scanned: usize,
    /// The edges not yet given, among the last 64 bytes scanned.
    bits: u64,
    after_space: u64,
}

impl WordBoundaries<'_> {
    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.bits == 0 {
            if self.scanned >= self.text.len() {
                return None;
            }
            let spaces = spaces_from(self.text, self.scanned);
            self.bits = spaces ^ (spaces << 1 | self.after_space);
            self.after_space = spaces >> 63;
            self.scanned += 64;
        }
        let edge = self.scanned - 64 + self.bits.trailing_zeros() as usize;
        self.bits &= self.bits - 1;
        Some(edge)
    }
}

/// What lies past the end counts as white space.
#[inline]
fn spaces_from(text: &[u8], offset: usize) -> u64 {
    let rest = &text[offset..];
    if let Some(next) = rest.first_chunk() {
        cpu::white_space(next)
    } else if let Some(last) = text.last_chunk() {
        cpu::white_space(last) >> (64 - rest.len()) | u64::MAX << rest.len()
    } else {
        let mut padded = [b' '; 64];
        padded[..rest.len()].copy_from_slice(rest);
        cpu::white_space(&padded)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_equal_a_plain_split_at_every_length() {
        let mut rng = fastrand::Rng::with_seed(1);
        for length in 0..300 {
            for one_in in [2, 8, 200] {
                let text: Vec<u8> =
                    (0..length).map(|_| if rng.u8(..one_in) == 0 { b' ' } else { rng.u8(33..) }).collect();
                let expected: Vec<_> = text.split(|&byte| byte == b' ').filter(|word| !word.is_empty()).collect();
                assert_eq!(words(&text).collect::<Vec<_>>(), expected);
            }
        }
    }
}
