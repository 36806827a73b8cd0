//! A radix sort of 128-bit numbers, by the highest bytes in which they differ.
//!
//! Many numbers are divided by one byte, in place. Those that fit the cache are sorted on two or three bytes, the
//! lowest first, which takes no branch that depends on them and leaves few in doubt.

use std::ops::Range;

use crate::cpu::prefetch;

/// Up to this many numbers, a comparison sort is faster than a radix pass.
const FEW: usize = 48;

/// Up to this many numbers, two bytes tell most of them apart.
const MAX_FOR_TWO_BYTES: usize = 256;

/// Up to this many numbers are distributed through a spare buffer, which stays in the cache.
const MAX_SPARE: usize = 16 << 10;

const BUCKETS: usize = 256;

/// A `u128` that is kept as little-endian bytes, so that any of them takes one load.
#[derive(Clone, Copy, Default)]
#[repr(align(16))]
pub(super) struct Number([u8; 16]);

impl Number {
    #[inline(always)]
    pub fn new(number: u128) -> Self {
        Self(number.to_le_bytes())
    }

    #[inline(always)]
    pub fn get(self) -> u128 {
        u128::from_le_bytes(self.0)
    }

    #[inline(always)]
    fn digit(&self, byte: usize) -> usize {
        usize::from(self.0[byte % 16])
    }
}

/// `spare` is only memory to reuse.
#[inline(always)]
pub(super) fn sort(numbers: &mut [Number], spare: &mut Vec<Number>) {
    match numbers {
        [] | [_] => {}
        [a, b] => [*a, *b] = [a.get().min(b.get()), a.get().max(b.get())].map(Number::new),
        _ if numbers.len() <= FEW => numbers.sort_unstable_by_key(|number| number.get()),
        _ => sort_many(numbers, spare),
    }
}

#[inline(never)]
fn sort_many(numbers: &mut [Number], spare: &mut Vec<Number>) {
    if numbers.is_sorted_by_key(|number| number.get()) {
        return;
    }
    let first = numbers[0].get();
    let differing = Number::new(numbers.iter().fold(0, |bits, number| bits | (number.get() ^ first)));
    let mut bytes = (0..16).rev().filter(|&byte| differing.digit(byte) != 0);
    let [high, middle, low] = [(); 3].map(|()| bytes.next().unwrap_or(0));
    if numbers.len() > MAX_SPARE {
        let mut start = 0;
        for end in distribute_in_place(numbers, high) {
            sort(&mut numbers[start..end as usize], spare);
            start = end as usize;
        }
    } else if numbers.len() > MAX_FOR_TWO_BYTES {
        sort_by_bytes(numbers, [low, middle, high], spare);
    } else {
        sort_by_bytes(numbers, [middle, high], spare);
    }
}

/// `bytes` ascend, and the numbers agree in all the other bytes above the first of them.
#[inline(always)]
fn sort_by_bytes<const N: usize>(numbers: &mut [Number], bytes: [usize; N], spare: &mut Vec<Number>) {
    spare.resize(spare.len().max(numbers.len()), Number::default());
    let (mut from, mut to) = (&mut *numbers, &mut spare[..]);
    to = &mut to[..from.len()];
    for (byte, mut next) in bytes.into_iter().zip(bucket_starts(from, bytes)) {
        for number in &*from {
            let place = &mut next[number.digit(byte)];
            to[*place as usize] = *number;
            *place += 1;
        }
        (from, to) = (to, from);
    }
    if N % 2 == 1 {
        to.copy_from_slice(from);
    }
    let sorted_bits = !((1 << (8 * bytes[0])) - 1);
    let mut start = 0;
    while let Some(tied) = next_tie(numbers, start, |a, b| (a.get() ^ b.get()) & sorted_bits == 0) {
        start = tied.end;
        sort(&mut numbers[tied], spare);
    }
}

/// The first range from `start` on of two or more numbers that tie.
#[inline(always)]
pub(super) fn next_tie(numbers: &[Number], start: usize, tie: impl Fn(Number, Number) -> bool) -> Option<Range<usize>> {
    let first = start + numbers[start..].windows(2).position(|pair| tie(pair[0], pair[1]))?;
    let more = numbers[first + 2..].iter().take_while(|&&number| tie(numbers[first], number)).count();
    Some(first..first + 2 + more)
}

/// For each of these bytes, how many numbers have a smaller digit there than each possible one.
#[inline(always)]
fn bucket_starts<const N: usize>(numbers: &[Number], bytes: [usize; N]) -> [[u32; BUCKETS]; N] {
    let mut counts = [[0; BUCKETS]; N];
    for number in numbers {
        (0..N).for_each(|pass| counts[pass][number.digit(bytes[pass])] += 1);
    }
    for counts in &mut counts {
        let mut total = 0;
        counts.iter_mut().for_each(|count| total += std::mem::replace(count, total));
    }
    counts
}

/// Orders the numbers by one byte, and returns where each digit's bucket ends.
fn distribute_in_place(numbers: &mut [Number], byte: usize) -> [u32; BUCKETS] {
    let [mut next] = bucket_starts(numbers, [byte]);
    let ends = std::array::from_fn(|digit| next.get(digit + 1).copied().unwrap_or(numbers.len() as u32));
    // Each swap puts one number in its bucket and leaves the other for a later sweep, so no swap waits for the last.
    while next != ends {
        for bucket in 0..BUCKETS {
            for index in next[bucket] as usize..ends[bucket] as usize {
                let place = &mut next[numbers[index].digit(byte)];
                prefetch(numbers, *place as usize + 8);
                numbers.swap(index, *place as usize);
                *place += 1;
            }
        }
    }
    ends
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_is_that_of_a_comparison_sort() {
        for seed in 0..60 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let varying = (rng.u128(..) & rng.u128(..)) >> rng.u32(..128);
            let count = if seed % 15 == 0 { 2 * MAX_SPARE } else { rng.usize(..1000) };
            let mut expected: Vec<_> = (0..count).map(|_| rng.u128(..) & varying).collect();
            let mut numbers: Vec<_> = expected.iter().copied().map(Number::new).collect();
            expected.sort_unstable();
            sort(&mut numbers, &mut Vec::new());
            assert!(numbers.into_iter().map(Number::get).eq(expected), "seed {seed}");
        }
    }
}
