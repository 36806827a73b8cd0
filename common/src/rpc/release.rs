//! A release of Chunkmill. Members talk only to members of the same release, since even the built-in jobs are part of
//! the program.

use std::fmt;

/// A package version, packed so that it fits in the code with which a request is refused: 12 bits each for the major
/// and minor number, 16 for the patch, and 16 for a hash of any suffix.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Release(u64);

impl Release {
    pub const OWN: Self = Self::of(env!("CARGO_PKG_VERSION"));
    /// The one release whose requests do not name it.
    pub(super) const FIRST: Self = Self::of("0.1.0");
    pub(super) const BITS: u32 = 56;

    /// # Panics
    /// If a number is too large.
    pub const fn of(version: &str) -> Self {
        let (text, mut numbers, mut number, mut at) = (version.as_bytes(), [0u64; 3], 0, 0);
        while at < text.len() && (text[at].is_ascii_digit() || text[at] == b'.') {
            match text[at] {
                b'.' => number += 1,
                digit => numbers[number] = 10 * numbers[number] + (digit - b'0') as u64,
            }
            at += 1;
        }
        let mut suffix = 0;
        while at < text.len() {
            suffix = 1 + (31 * suffix + text[at] as u64) % 0xffff;
            at += 1;
        }
        let [major, minor, patch] = numbers;
        assert!(major < 1 << 12 && minor < 1 << 12 && patch < 1 << 16, "the version does not fit");
        Self(major << 44 | minor << 32 | patch << 16 | suffix)
    }

    pub(super) fn bits(self) -> u64 {
        self.0
    }

    pub(super) fn from_bits(bits: u64) -> Self {
        Self(bits % (1 << Self::BITS))
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0 >> 44, self.0 >> 32 & 0xfff, self.0 >> 16 & 0xffff)?;
        match self.0 & 0xffff {
            0 => Ok(()),
            suffix => write!(f, " (pre-release {suffix:04x})"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_of_a_version_tells_releases_apart() {
        for version in ["0.1.0", "0.2.10", "4095.4095.65535"] {
            assert_eq!(Release::from_bits(Release::of(version).bits()).to_string(), version);
        }
        let [plain, first, second] = ["1.0.0", "1.0.0-rc.1", "1.0.0-rc.2"].map(Release::of);
        assert!(plain != first && first != second && first.to_string().starts_with("1.0.0 (pre-release"));
    }
}
