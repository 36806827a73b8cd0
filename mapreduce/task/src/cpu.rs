//! Vector scans, quick loads and copies of a few bytes, and hints to the memory system.

use rustix::mm::Advice;

pub(crate) const CACHE_LINE_BYTES: usize = 64;

/// One bit for each byte, the lowest first, set where it is a space or one of TAB, LF, VT, FF and CR.
///
/// It keeps to the instructions that every x86-64 processor has, since code for others could not be inlined.
#[inline(always)]
pub(crate) fn white_space(bytes: &[u8; 16]) -> u16 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE2. The reference covers 16 bytes, and this load needs no alignment.
    unsafe {
        use std::arch::x86_64::*;
        let bytes = _mm_loadu_si128(bytes.as_ptr().cast());
        // The addition takes TAB to the least signed byte.
        let controls = _mm_cmplt_epi8(_mm_add_epi8(bytes, _mm_set1_epi8(0x77)), _mm_set1_epi8(i8::MIN + 5));
        _mm_movemask_epi8(_mm_or_si128(controls, _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b' ' as i8)))) as u16
    }
    #[cfg(not(target_arch = "x86_64"))]
    portable::mask_of(bytes, |byte| matches!(byte, b' ' | b'\t'..=b'\r'))
}

/// One bit for each byte, the lowest first, set where it is an LF.
#[inline(always)]
pub(crate) fn line_feeds(bytes: &[u8; 16]) -> u16 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as in `white_space`.
    unsafe {
        use std::arch::x86_64::*;
        _mm_movemask_epi8(_mm_cmpeq_epi8(_mm_loadu_si128(bytes.as_ptr().cast()), _mm_set1_epi8(b'\n' as i8))) as u16
    }
    #[cfg(not(target_arch = "x86_64"))]
    portable::mask_of(bytes, |byte| byte == b'\n')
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

/// `copy_from_slice` that makes no call for up to 16 bytes.
#[inline(always)]
pub(crate) fn copy_bytes(to: &mut [u8], from: &[u8]) {
    let length = from.len();
    assert!(to.len() == length);
    if length < 4 {
        if length > 0 {
            (to[0], to[length / 2], to[length - 1]) = (from[0], from[length / 2], from[length - 1]);
        }
    } else if length <= 16 {
        // Four moves that may overlap, so that no branch depends on a word's length.
        let last = length - 4;
        for at in [0, last.min(4), last.min(8), last] {
            to[at..at + 4].copy_from_slice(&from[at..at + 4]);
        }
    } else {
        to.copy_from_slice(from);
    }
}

/// Up to 16 bytes as a little-endian number, by two loads that may overlap.
#[inline]
pub(crate) fn load_exactly(bytes: &[u8]) -> u128 {
    let length = bytes.len();
    if let (Some(&low), Some(&high)) = (bytes.first_chunk(), bytes.last_chunk()) {
        u128::from(u64::from_le_bytes(low)) | u128::from(u64::from_le_bytes(high)) << (8 * (length - 8))
    } else if let (Some(&low), Some(&high)) = (bytes.first_chunk(), bytes.last_chunk()) {
        u128::from(u64::from(u32::from_le_bytes(low)) | u64::from(u32::from_le_bytes(high)) << (8 * (length - 4)))
    } else {
        u128::from(bytes.iter().rev().fold(0, |number, &byte| number << 8 | u32::from(byte)))
    }
}

/// Starts loading `items[index]` into the cache. An index out of bounds does no harm.
#[inline]
pub fn prefetch<T>(items: &[T], index: usize) {
    prefetch_address(items.as_ptr().wrapping_add(index).cast());
}

/// Like [`prefetch`], for an item that may straddle two cache lines.
#[inline]
pub(crate) fn prefetch_whole<T>(items: &[T], index: usize) {
    prefetch(items, index);
    prefetch_address(items.as_ptr().wrapping_add(index + 1).cast::<u8>().wrapping_sub(1));
}

#[inline]
fn prefetch_address(address: *const u8) {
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
    #[cfg(any(test, not(target_arch = "x86_64")))]
    #[inline]
    pub fn mask_of(bytes: &[u8; 16], is_wanted: impl Fn(u8) -> bool) -> u16 {
        let flags = bytes.map(|byte| u8::from(is_wanted(byte)));
        // The multiplication gathers the low bits of eight bytes in the top one.
        let gather = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        flags.as_chunks().0.iter().rev().fold(0, |mask, eight| mask << 8 | gather(eight) as u16)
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
            for place in 0..16 {
                let mut bytes = [b'x'; 16];
                bytes[place] = byte;
                let expected = u16::from(b" \t\n\x0b\x0c\r".contains(&byte)) << place;
                let portable = portable::mask_of(&bytes, |byte| b" \t\n\x0b\x0c\r".contains(&byte));
                assert_eq!((white_space(&bytes), portable), (expected, expected), "{byte}");
                assert_eq!(line_feeds(&bytes), u16::from(byte == b'\n') << place);
            }
        }
    }

    #[test]
    fn bytes_are_copied_at_every_length() {
        for length in 0..40 {
            let (from, mut to) = (Vec::from_iter(1..=length), vec![0; length.into()]);
            copy_bytes(&mut to, &from);
            assert_eq!(to, from);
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
