//! The sort bytes of a group's first record, kept while the merge moves on.

use super::record::{append, keep_first};
use super::run_cursor::{PREFIX_BYTES, RecordPlace, RunHead};

/// A short key lies wholly within the number by which the merge compares it, and is not read from its block again.
#[derive(Default)]
pub(super) struct GroupKey {
    head: [u8; 16],
    length: usize,
    group_len: usize,
    /// The whole key, if it is longer than the head's prefix.
    long: Vec<u8>,
}

impl GroupKey {
    #[inline(always)]
    pub fn set(&mut self, head: RunHead, block: &[u8], place: &RecordPlace) {
        let sort = place.sort_range();
        (self.head, self.length, self.group_len) =
            (head.0.to_be_bytes(), sort.end - sort.start, place.group_len as usize);
        if self.length > PREFIX_BYTES {
            self.long.clear();
            append(&mut self.long, block, sort);
        }
    }

    #[inline(always)]
    pub fn sort(&self) -> &[u8] {
        if self.length > PREFIX_BYTES { &self.long } else { &self.head[..self.length] }
    }

    #[inline(always)]
    pub fn group(&self) -> &[u8] {
        &self.sort()[..self.group_len]
    }

    /// Whether a record with this head starts as the group does.
    #[inline(always)]
    pub fn may_share_group(&self, head: RunHead) -> bool {
        let differing = u128::from_le_bytes(self.head) ^ head.0.swap_bytes();
        keep_first(&differing.to_le_bytes(), self.group_len.min(PREFIX_BYTES)) == 0
    }

    /// Whether a record that [may](Self::may_share_group) be of this group is.
    #[inline(always)]
    pub fn shares_group(&self, block: &[u8], place: &RecordPlace) -> bool {
        place.group_len as usize == self.group_len
            && (self.group_len <= PREFIX_BYTES || place.record_in(block).group() == self.group())
    }
}
