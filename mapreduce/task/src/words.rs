//! Splitting text into words, 64 bytes at a time.

use std::num::NonZeroU64;

use crate::cpu;

/// The runs of bytes between ASCII white space: space, TAB, LF, VT, FF and CR.
///
/// ```
/// # use chunkmill_task::words;
/// assert!(words(b" to be,\tor\n").eq([&b"to"[..], b"be,", b"or"]));
/// ```
#[inline]
pub fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    Words { text, offset: 0, next_offset: 0, starts: 0, ends: 0 }
}

struct Words<'a> {
    text: &'a [u8],
    /// Where the 64 bytes that were scanned last begin, and where the next begin. Neither is within a word.
    offset: usize,
    next_offset: usize,
    /// One bit for the first byte of each word not yet given, and one for the byte after its last.
    starts: u64,
    ends: u64,
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        while self.ends == 0 {
            self.offset = self.next_offset;
            if self.offset >= self.text.len() {
                return None;
            }
            let spaces = spaces_from(self.text, self.offset);
            if spaces == 0 {
                let word = long_word(&self.text[self.offset..]);
                self.next_offset += word.len();
                return Some(word);
            }
            let after_spaces = spaces << 1 | 1;
            (self.starts, self.ends) = (after_spaces & !spaces, spaces & !after_spaces);
            // A word that is cut off is scanned again.
            self.next_offset += 64 - spaces.leading_zeros() as usize;
        }
        let [start, end] = [self.starts, self.ends].map(|bits| self.offset + bits.trailing_zeros() as usize);
        self.starts &= self.starts.wrapping_sub(1);
        self.ends &= self.ends - 1;
        Some(&self.text[start..end])
    }
}

/// The word at the start of the text.
#[cold]
fn long_word(text: &[u8]) -> &[u8] {
    let end_in =
        |offset| NonZeroU64::new(spaces_from(text, offset)).map(|spaces| offset + spaces.trailing_zeros() as usize);
    &text[..(0..text.len()).step_by(64).find_map(end_in).unwrap_or(text.len())]
}

/// The white space among 64 bytes. What lies past the end counts as white space.
///
/// Lines vary in length, so a branch on what is left would be mispredicted. The loads overlap at the end instead.
#[inline(always)]
fn spaces_from(text: &[u8], offset: usize) -> u64 {
    let past_end = u64::MAX << 1 << (text.len() - offset - 1).min(63);
    let Some(last) = text.len().checked_sub(16) else {
        return spaces_of_short(text) | past_end;
    };
    let first = offset.min(last);
    let spaces = [0, 16, 32, 48].into_iter().fold(0, |spaces, step| {
        let at = (first + step).min(last);
        let sixteen = text[at..].first_chunk().expect("16 bytes are left");
        spaces | u64::from(cpu::white_space(sixteen)) << (at - first)
    });
    spaces >> (offset - first) | past_end
}

#[inline(never)]
fn spaces_of_short(text: &[u8]) -> u64 {
    cpu::white_space(&cpu::load_exactly(text).to_le_bytes()).into()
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
