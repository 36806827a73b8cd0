//! Digests of the state, by which a master notices that its state has diverged from the leader's.
//!
//! The log holds them, so what goes into a digest is part of the stored format.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Deref;

use bincode::enc::write::Writer;
use bincode::error::EncodeError;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::codec;

const BLOCK_BYTES: usize = 128;

/// A part of the state. It is hashed after each change, so a large part feeds the hasher only a summary of itself.
pub trait Digest: Serialize {
    fn feed(&self, hasher: &mut DigestHasher) {
        hasher.add(self);
    }

    fn digest(&self) -> u64 {
        let mut hasher = DigestHasher::default();
        self.feed(&mut hasher);
        hasher.finish()
    }
}

impl Digest for () {}

impl Digest for u32 {}

impl Digest for String {}

impl<T: Serialize> Digest for Vec<T> {}

impl<T: Digest> Digest for Arc<T> {
    fn feed(&self, hasher: &mut DigestHasher) {
        T::feed(self, hasher);
    }
}

/// Hashes the stored encoding of values, which is the same on every compiler and machine. Most fit into one block.
pub struct DigestHasher {
    earlier_blocks: u64,
    block: [u8; BLOCK_BYTES],
    filled: usize,
}

impl Default for DigestHasher {
    #[inline]
    fn default() -> Self {
        Self { earlier_blocks: 0, block: [0; _], filled: 0 }
    }
}

impl DigestHasher {
    pub fn of(value: &(impl Serialize + ?Sized)) -> u64 {
        Self::default().add(value).finish()
    }

    pub fn add(&mut self, value: &(impl Serialize + ?Sized)) -> &mut Self {
        bincode::serde::encode_into_writer(value, &mut *self, codec::layout()).expect("our own types can be encoded");
        self
    }

    pub fn finish(&self) -> u64 {
        xxh3_64_with_seed(&self.block[..self.filled], self.earlier_blocks)
    }
}

impl Writer for DigestHasher {
    /// Inlined, so that a field of a known size is stored without a call.
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) -> Result<(), EncodeError> {
        let end = self.filled + bytes.len();
        match self.block[..BLOCK_BYTES - 1].get_mut(self.filled..end) {
            Some(space) => {
                space.copy_from_slice(bytes);
                self.filled = end;
            }
            None => self.write_blocks(bytes),
        }
        Ok(())
    }
}

impl DigestHasher {
    #[cold]
    fn write_blocks(&mut self, mut bytes: &[u8]) {
        while let Some((fitting, rest)) = bytes.split_at_checked(self.block.len() - self.filled) {
            self.block[self.filled..].copy_from_slice(fitting);
            (self.earlier_blocks, self.filled) = (xxh3_64_with_seed(&self.block, self.earlier_blocks), 0);
            bytes = rest;
        }
        self.block[self.filled..][..bytes.len()].copy_from_slice(bytes);
        self.filled += bytes.len();
    }
}

/// A shared value that seldom changes, and its digest. It is stored as the value alone.
#[derive(Clone, Debug)]
pub struct Digested<T> {
    value: Arc<T>,
    digest: u64,
}

impl<T: Serialize + Clone> Digested<T> {
    pub fn change<R>(&mut self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(Arc::make_mut(&mut self.value));
        self.digest = DigestHasher::of(&self.value);
        result
    }
}

impl<T: Serialize> From<T> for Digested<T> {
    fn from(value: T) -> Self {
        Self { digest: DigestHasher::of(&value), value: Arc::new(value) }
    }
}

impl<T: Serialize + Default> Default for Digested<T> {
    fn default() -> Self {
        T::default().into()
    }
}

impl<T> Deref for Digested<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        &self.value
    }
}

impl<T: Serialize> Digest for Digested<T> {
    fn feed(&self, hasher: &mut DigestHasher) {
        hasher.add(&self.digest);
    }
}

impl<T: Serialize> Serialize for Digested<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.value.serialize(serializer)
    }
}

impl<'de, T: Serialize + Deserialize<'de>> Deserialize<'de> for Digested<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_is_the_chained_hash_of_the_blocks_of_the_encoding() {
        for length in [0, 126, 127, 128, 300] {
            let value = ("x".repeat(length), 300u64);
            let bytes = codec::encode(&value);
            let (blocks, rest) = bytes.as_chunks::<128>();
            let seed = blocks.iter().fold(0, |seed, block| xxh3_64_with_seed(block, seed));
            assert_eq!(DigestHasher::of(&value), xxh3_64_with_seed(rest, seed));
        }
    }
}
