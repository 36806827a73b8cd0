//! Feeds a decoder mutations of good input, and fails if it panics or asks for too much memory.
//!
//! `CHUNKMILL_FUZZ=N` tries N times as many cases, and `CHUNKMILL_SEED` chooses others. The crate above runs its parsers
//! both under this and under libFuzzer. Checksummed files are tested beside their code, with `fuzz` in the test's name.

mod allocations;
mod mutation;

use std::io::{self, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

#[derive(Clone, Copy)]
pub struct Fuzz {
    cases: u64,
    allocation_bytes: usize,
}

impl Fuzz {
    pub fn cases(cases: u64) -> Self {
        Self { cases, allocation_bytes: 4 << 20 }
    }

    /// For a decoder that has a stated limit above the usual 4 MiB for one allocation.
    pub fn allocating(self, allocation_bytes: usize) -> Self {
        Self { allocation_bytes, ..self }
    }

    /// Tries one input from elsewhere, under the same rule for memory.
    pub fn once(self, input: &[u8], decode: impl FnOnce(&[u8]) -> bool) {
        let (_, largest) = allocations::largest(|| decode(input));
        assert!(largest <= self.allocation_bytes, "{largest} bytes were allocated");
    }

    /// `decode` says whether it accepted the bytes, as it must the samples. Some that it accepts are mutated further.
    #[track_caller]
    pub fn bytes(self, samples: &[impl AsRef<[u8]>], mut decode: impl FnMut(&[u8]) -> bool) {
        let mut pool: Vec<_> = samples.iter().map(|sample| sample.as_ref().to_vec()).collect();
        for sample in &pool {
            assert!(decode(sample), "the sample b\"{}\" is refused", sample.escape_ascii());
        }
        let mut random = Rng::with_seed(seed());
        for _ in 0..self.cases * number("CHUNKMILL_FUZZ").unwrap_or(1) {
            let input = mutation::mutate(&pool, &mut random);
            let (outcome, largest) = allocations::largest(|| catch_unwind(AssertUnwindSafe(|| decode(&input))));
            let case = || format!("b\"{}\" (CHUNKMILL_SEED={})", input.escape_ascii(), seed());
            // In this order, since a panic's backtrace allocates.
            assert!(outcome.is_ok(), "the decoder panicked on {}", case());
            assert!(largest <= self.allocation_bytes, "{largest} bytes were allocated for {}", case());
            if outcome.is_ok_and(|accepted| accepted) {
                // The samples stay, and so does at least their share of the pool.
                pool.push(input);
                if pool.len() > 2 * samples.len() {
                    pool.swap_remove(random.usize(samples.len()..pool.len()));
                }
            }
        }
    }
}

/// Finds good input for a bincode type, by giving its decoder small numbers and likely strings until it is content.
/// A variant that is added to the type is thus covered at once.
#[track_caller]
pub fn discover(mut decodes: impl FnMut(&mut dyn Read) -> bool) -> Vec<Vec<u8>> {
    let mut source = Guesses { random: Rng::with_seed(seed()), given: Vec::new() };
    let mut found = Vec::new();
    for _ in 0..600 * number("CHUNKMILL_FUZZ").unwrap_or(1).min(100) {
        let decoded = decodes(&mut source);
        found.extend(Some(std::mem::take(&mut source.given)).filter(|_| decoded));
    }
    found.sort();
    found.dedup();
    assert!(!found.is_empty(), "no guess was decoded");
    found
}

struct Guesses {
    random: Rng,
    given: Vec<u8>,
}

impl Read for Guesses {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match (&mut *buffer, self.random.u8(..4)) {
            // The first few numbers are mostly variants, and the rest mostly lengths.
            ([number], 0 | 1) if self.given.len() < 4 => *number = self.random.u8(..32),
            ([number], _) => *number = self.random.u8(..3),
            (text @ [_, _], 0) => text.copy_from_slice(b"{}"),
            (text @ [_, _], 1) => text.copy_from_slice(b"[]"),
            (text, _) => text.iter_mut().zip(b"/a".iter().cycle()).for_each(|(byte, letter)| *byte = *letter),
        }
        self.given.extend(&*buffer);
        Ok(buffer.len())
    }
}

fn seed() -> u64 {
    number("CHUNKMILL_SEED").unwrap_or(0)
}

fn number(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} must be a number, not {text:?}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "the decoder panicked")]
    fn a_trusted_length_is_found() {
        Fuzz::cases(500).bytes(&[b"\x02ab"], |bytes| !bytes.is_empty() && bytes[1..][..bytes[0].into()].is_ascii());
    }

    #[test]
    #[should_panic(expected = "were allocated")]
    fn a_trusted_capacity_is_found() {
        let reserve = |length: &[u8; 4]| Vec::<u8>::with_capacity(u32::from_le_bytes(*length) as usize >> 4);
        Fuzz::cases(500).bytes(&[[0; 4]], |bytes| std::hint::black_box(bytes.first_chunk().map(reserve)).is_some());
    }
}
