//! Gathers what a script prints into whole lines, and cuts lines into fields.

use std::io::{self, Read};

use chunkmill_task::error::Result;
use memchr::{memchr, memchr_iter, memmem, memrchr};

/// Reads start small and grow while they come back full, since many scripts print little or nothing.
const MIN_READ_BYTES: usize = 4 << 10;
const MAX_READ_BYTES: usize = 256 << 10;

/// Holds the start of a line until its end arrives.
pub struct LineBuffer {
    bytes: Vec<u8>,
    /// The bytes before this index have been returned already.
    given: usize,
    filled: usize,
    read_bytes: usize,
}

impl LineBuffer {
    pub fn new() -> Self {
        Self { bytes: Vec::new(), given: 0, filled: 0, read_bytes: MIN_READ_BYTES }
    }

    /// Reads once. Returns the number of bytes read and the lines that they complete, each ended by LF.
    pub fn read_from(&mut self, source: &mut impl Read) -> io::Result<(usize, &[u8])> {
        if self.given > 0 {
            self.bytes.copy_within(self.given..self.filled, 0);
            self.filled -= std::mem::take(&mut self.given);
        }
        let (start, end) = (self.filled, self.filled + self.read_bytes);
        if self.bytes.len() < end {
            self.bytes.resize(end, 0);
        }
        let count = source.read(&mut self.bytes[start..end])?;
        if count == self.read_bytes {
            self.read_bytes = MAX_READ_BYTES.min(count * 8);
        }
        self.filled += count;
        self.given = memrchr(b'\n', &self.bytes[start..self.filled]).map_or(0, |end| start + end + 1);
        Ok((count, &self.bytes[..self.given]))
    }

    pub fn unfinished_bytes(&self) -> usize {
        self.filled - self.given
    }

    /// The last line with an LF added, if it had none.
    pub fn finish(&mut self) -> Option<&[u8]> {
        let start = std::mem::replace(&mut self.given, self.filled);
        self.bytes.truncate(self.filled);
        self.bytes.push(b'\n');
        (start < self.filled).then(|| &self.bytes[start..])
    }
}

/// Visits lines that are each ended by LF.
#[inline]
pub fn each_line(lines: &[u8], mut visit: impl FnMut(&[u8]) -> Result) -> Result {
    let mut start = 0;
    memchr_iter(b'\n', lines).try_for_each(|end| visit(&lines[std::mem::replace(&mut start, end + 1)..end]))
}

/// As [`each_line`], but CRLF and a lone CR end a line too.
#[inline]
pub fn each_line_of_any_ending(lines: &[u8], mut visit: impl FnMut(&[u8]) -> Result) -> Result {
    if memchr(b'\r', lines).is_none() {
        return each_line(lines, visit);
    }
    each_line(lines, |line| {
        line.strip_suffix(b"\r").unwrap_or(line).split(|&byte| byte == b'\r').try_for_each(&mut visit)
    })
}

/// Where the `n`th separator starts, counting from 1. The separator is not empty.
#[inline]
pub fn nth_separator(line: &[u8], separator: &[u8], n: usize) -> Option<usize> {
    let mut from = 0;
    for _ in 0..n {
        let rest = &line[from..];
        from += separator.len()
            + match separator {
                [byte] => memchr(*byte, rest)?,
                _ => memmem::find(rest, separator)?,
            };
    }
    from.checked_sub(separator.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn reads_of_any_size_give_whole_lines(reads in prop::collection::vec("[ab\n]{1,9}", 0..9)) {
            let (mut buffer, mut seen) = (LineBuffer::new(), Vec::new());
            for read in &reads {
                let (_, lines) = buffer.read_from(&mut read.as_bytes()).unwrap();
                prop_assert!(lines.is_empty() || lines.ends_with(b"\n"));
                seen.extend_from_slice(lines);
            }
            seen.extend_from_slice(buffer.finish().unwrap_or_default());
            let expected: String = reads.concat().lines().map(|line| format!("{line}\n")).collect();
            prop_assert_eq!(seen, expected.into_bytes());
        }

        #[test]
        fn every_ending_ends_one_line(text in "[a\r\n]{0,12}\n") {
            let mut seen = Vec::new();
            let keep = |line: &[u8]| {
                seen.push(String::from_utf8(line.to_vec())?);
                Ok(())
            };
            each_line_of_any_ending(text.as_bytes(), keep).unwrap();
            let plain = text.replace("\r\n", "\n").replace('\r', "\n");
            prop_assert_eq!(seen, plain.lines().collect::<Vec<_>>());
        }

        #[test]
        fn separators_do_not_overlap(line in "[a:]{0,12}", separator in ":{1,2}", n in 1..4_usize) {
            let expected = line.match_indices(&separator).nth(n - 1).map(|(at, _)| at);
            prop_assert_eq!(nth_separator(line.as_bytes(), separator.as_bytes(), n), expected);
        }
    }
}
