//! Vector scans, chosen at run time, and hints to the memory system.

use rustix::mm::Advice;

/// One bit for each byte, the lowest first, set where it is a space or one of TAB, LF, VT, FF and CR.
#[inline]
pub(crate) fn white_space(bytes: &[u8; 64]) -> u64 {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2.
        return unsafe { avx2::white_space(bytes) };
    }
    portable::white_space(bytes)
}

/// The number of LFs, or `None` if there is a CR.
pub(crate) fn count_plain_lines(bytes: &[u8]) -> Option<usize> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2.
        return unsafe { avx2::count_plain_lines(bytes) };
    }
    portable::count_plain_lines(bytes)
}

/// Starts loading `items[index]` into the cache. An index out of bounds does no harm.
#[inline]
pub fn prefetch<T>(items: &[T], index: usize) {
    let address = items.as_ptr().wrapping_add(index);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and changes nothing that a program can see.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// An empty vector whose memory comes in huge pages where the kernel has them, which spares a buffer that is
/// accessed at random most of its page faults and TLB misses.
pub fn huge_vec<T>(capacity: usize) -> Vec<T> {
    const HUGE_PAGE_BYTES: usize = 2 << 20;
    let mut items = Vec::<T>::with_capacity(capacity);
    let start = items.as_mut_ptr().cast::<u8>();
    let lead = start.align_offset(HUGE_PAGE_BYTES);
    let length = (capacity * size_of::<T>()).saturating_sub(lead) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
    if length > 0 {
        // SAFETY: the range lies within the allocation, and this advice leaves its contents alone.
        let _ = unsafe { rustix::mm::madvise(start.add(lead).cast(), length, Advice::LinuxHugepage) };
    }
    items
}

mod portable {
    pub fn white_space(bytes: &[u8; 64]) -> u64 {
        let flags = bytes.map(|byte| u8::from(matches!(byte, b' ' | b'\t'..=b'\r')));
        // The multiplication gathers the low bits of eight bytes in the top one.
        let gather = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        flags.as_chunks().0.iter().rev().fold(0, |mask, eight| mask << 8 | gather(eight))
    }

    pub fn count_plain_lines(bytes: &[u8]) -> Option<usize> {
        memchr::memchr(b'\r', bytes).is_none().then(|| memchr::memchr_iter(b'\n', bytes).count())
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    #[target_feature(enable = "avx2")]
    fn load(bytes: &[u8; 32]) -> __m256i {
        // SAFETY: the reference covers 32 bytes, and this load needs no alignment.
        unsafe { _mm256_loadu_si256(bytes.as_ptr().cast()) }
    }

    #[target_feature(enable = "avx2")]
    pub fn white_space(bytes: &[u8; 64]) -> u64 {
        // A byte is white space if it equals the entry for its low four bits.
        let table = load(b" \0\0\0\0\0\0\0\0\t\n\x0b\x0c\r\0\0 \0\0\0\0\0\0\0\0\t\n\x0b\x0c\r\0\0");
        let half = |bytes| {
            let bytes = load(bytes);
            u64::from(_mm256_movemask_epi8(_mm256_cmpeq_epi8(_mm256_shuffle_epi8(table, bytes), bytes)) as u32)
        };
        let halves = bytes.as_chunks().0;
        half(&halves[0]) | half(&halves[1]) << 32
    }

    #[target_feature(enable = "avx2")]
    pub fn count_plain_lines(bytes: &[u8]) -> Option<usize> {
        let (vectors, rest) = bytes.as_chunks();
        let (lf, cr, zero) = (_mm256_set1_epi8(b'\n' as i8), _mm256_set1_epi8(b'\r' as i8), _mm256_setzero_si256());
        let mut sums = zero;
        // A lane counts in one byte, so it is emptied before it can wrap.
        for group in vectors.chunks(248) {
            let (mut counts, mut returns) = (zero, zero);
            for vector in group {
                let vector = load(vector);
                counts = _mm256_sub_epi8(counts, _mm256_cmpeq_epi8(vector, lf));
                returns = _mm256_or_si256(returns, _mm256_cmpeq_epi8(vector, cr));
            }
            if _mm256_movemask_epi8(returns) != 0 {
                return None;
            }
            sums = _mm256_add_epi64(sums, _mm256_sad_epu8(counts, zero));
        }
        let total = _mm256_extract_epi64::<0>(sums)
            + _mm256_extract_epi64::<1>(sums)
            + _mm256_extract_epi64::<2>(sums)
            + _mm256_extract_epi64::<3>(sums);
        Some(total as usize + super::portable::count_plain_lines(rest)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_path_finds_the_same_white_space() {
        for byte in 0..=255 {
            for place in 0..64 {
                let mut bytes = [b'x'; 64];
                bytes[place] = byte;
                let expected = u64::from(b" \t\n\x0b\x0c\r".contains(&byte)) << place;
                assert_eq!((white_space(&bytes), portable::white_space(&bytes)), (expected, expected), "{byte}");
            }
        }
    }

    #[test]
    fn every_path_counts_the_same_lines() {
        let mut rng = fastrand::Rng::with_seed(1);
        for length in (0..100).chain([8191, 20_000]) {
            for sparseness in [1, 40] {
                let mut bytes: Vec<u8> = (0..length).map(|_| b'\n' + 7 * rng.u8(0..sparseness).min(30)).collect();
                let expected = Some(bytes.iter().filter(|&&byte| byte == b'\n').count());
                assert_eq!((count_plain_lines(&bytes), portable::count_plain_lines(&bytes)), (expected, expected));
                bytes.insert(rng.usize(..=length), b'\r');
                assert_eq!((count_plain_lines(&bytes), portable::count_plain_lines(&bytes)), (None, None));
            }
        }
    }
}
