//! An MSD radix sort of 128-bit numbers: a byte at a time, from the highest bit in which they differ.

/// Up to this many numbers, a comparison sort is faster than a radix pass.
const FEW: usize = 64;

/// Up to this many numbers are distributed through a spare buffer, which stays in the cache. More are
/// distributed in place.
const MAX_SPARE: usize = 32 << 10;

const BUCKETS: usize = 256;

/// A number whose order is that of its bits as a `u128`.
pub(super) trait RadixKey: Copy + Ord + Into<u128> {}

impl<N: Copy + Ord + Into<u128>> RadixKey for N {}

/// `spare` is only memory to reuse.
pub(super) fn sort<N: RadixKey>(numbers: &mut [N], spare: &mut Vec<N>) {
    if numbers.len() <= FEW {
        return numbers.sort_unstable();
    }
    if numbers.is_sorted() {
        return;
    }
    let first = numbers[0].into();
    let differing = numbers.iter().fold(0, |bits, &number| bits | (number.into() ^ first));
    let shift = (128 - differing.leading_zeros()).saturating_sub(8);
    // A shift of 64 bits is cheaper than one of 128.
    let ends = match shift {
        64.. => distribute(numbers, spare, |number| ((number >> 64) as u64 >> (shift - 64)) as u8),
        _ => distribute(numbers, spare, |number| (number >> shift) as u8),
    };
    let mut start = 0;
    for end in ends {
        if end - start > 1 {
            sort(&mut numbers[start..end], spare);
        }
        start = end;
    }
}

/// Orders the numbers by their digit, and returns where each digit's bucket ends.
#[inline(always)]
fn distribute<N: RadixKey>(numbers: &mut [N], spare: &mut Vec<N>, digit: impl Fn(u128) -> u8) -> [usize; BUCKETS] {
    let mut next = [0; BUCKETS];
    numbers.iter().for_each(|&number| next[usize::from(digit(number.into()))] += 1);
    let mut total = 0;
    let ends = next.each_mut().map(|count| {
        total += std::mem::replace(count, total);
        total
    });
    if numbers.len() <= MAX_SPARE {
        spare.clear();
        spare.extend_from_slice(numbers);
        for &number in &*spare {
            let place = &mut next[usize::from(digit(number.into()))];
            numbers[*place] = number;
            *place += 1;
        }
        return ends;
    }
    // Each swap puts one number in its bucket and leaves the other for a later sweep, so no swap waits for the last.
    while next != ends {
        for bucket in 0..BUCKETS {
            for index in next[bucket]..ends[bucket] {
                let place = &mut next[usize::from(digit(numbers[index].into()))];
                crate::cpu::prefetch(numbers, *place + 8);
                numbers.swap(index, *place);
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
            let mut numbers: Vec<_> = (0..count).map(|_| rng.u128(..) & varying).collect();
            let mut expected = numbers.clone();
            expected.sort_unstable();
            sort(&mut numbers, &mut Vec::new());
            assert!(numbers == expected, "seed {seed}");
        }
    }
}
