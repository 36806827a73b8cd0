//! The `-k` options of KeyFieldBasedComparator and KeyFieldBasedPartitioner, and the parts of a key that they choose.

use super::error::{Parsed, invalid};
use crate::lines::nth_separator;

/// A field of a key and a byte of that field, both counted from 1. At the end of a range, byte 0 means
/// the field's last byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct KeyPosition {
    field: usize,
    byte: usize,
}

/// One `-kF[.C][nr][,F[.C][nr]]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyRange {
    start: KeyPosition,
    /// Absent means the end of the key.
    end: Option<KeyPosition>,
    pub numeric: bool,
    pub reverse: bool,
}

impl KeyRange {
    const WHOLE: Self = Self { start: KeyPosition { field: 1, byte: 1 }, end: None, numeric: false, reverse: false };

    fn parse(text: &str) -> Option<Self> {
        let place = |text: &str| {
            let numbers = text.trim_end_matches(['n', 'r']);
            let (field, byte) = numbers.split_once('.').unwrap_or((numbers, "0"));
            Some(KeyPosition { field: field.parse::<u32>().ok()? as usize, byte: byte.parse::<u32>().ok()? as usize })
        };
        let (start, end) = text.split_once(',').unwrap_or((text, "0"));
        let (start, end) = (place(start)?, place(end)?);
        Some(Self {
            start: KeyPosition { field: start.field.max(1), byte: start.byte.max(1) },
            end: (end.field > 0).then_some(end),
            numeric: text.contains('n'),
            reverse: text.contains('r'),
        })
    }

    /// The part of `key` in this range, or `None` if the range starts past the key. As in Hadoop, a byte position may
    /// reach beyond its field into the next ones.
    #[inline]
    pub fn select<'a>(&self, key: &'a [u8], separator: &[u8]) -> Option<&'a [u8]> {
        let field_start = |field| match field {
            1 => Some(0),
            _ => Some(nth_separator(key, separator, field - 1)? + separator.len()),
        };
        let start = field_start(self.start.field)? + self.start.byte - 1;
        let end = self.end.and_then(|end| match end.byte {
            0 => nth_separator(key, separator, end.field),
            byte => Some(field_start(end.field)? + byte),
        });
        (start < key.len()).then(|| &key[start..end.unwrap_or(key.len()).clamp(start, key.len())])
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyFields {
    pub ranges: Vec<KeyRange>,
    pub separator: Vec<u8>,
}

impl KeyFields {
    /// As in Hadoop, options other than `-n`, `-r`, `-nr` and `-k` are ignored. They are added to `ignored`.
    pub fn parse(setting: &str, options: &str, separator: Vec<u8>, ignored: &mut Vec<String>) -> Parsed<Self> {
        let (mut ranges, mut free) = (Vec::new(), KeyRange::WHOLE);
        let mut words = options.split_ascii_whitespace();
        while let Some(word) = words.next() {
            if let Some(joined) = word.strip_prefix("-k") {
                let text = if joined.is_empty() { words.next().unwrap_or_default() } else { joined };
                let wrong = || invalid(format!("{setting} has -k{text}; the form is -kF[.C][nr][,F[.C][nr]]"));
                ranges.push(KeyRange::parse(text).ok_or_else(wrong)?);
            } else if matches!(word, "-n" | "-r" | "-nr") {
                free.numeric |= word.contains('n');
                free.reverse |= word.contains('r');
            } else {
                ignored.push(format!("{word} in {setting}"));
            }
        }
        for range in ranges.iter_mut().filter(|range| !range.numeric && !range.reverse) {
            (range.numeric, range.reverse) = (free.numeric, free.reverse);
        }
        if ranges.is_empty() {
            ranges.push(free);
        }
        Ok(Self { ranges, separator })
    }
}

#[cfg(test)]
impl KeyFields {
    pub fn of(options: &str) -> Self {
        Self::parse("options", options, b".".into(), &mut Vec::new()).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_include_both_ends() {
        let select = |options, key: &'static str| {
            KeyFields::of(options).ranges[0].select(key.as_bytes(), b".").map(|bytes| str::from_utf8(bytes).unwrap())
        };
        for (options, expected) in [
            ("-k2", Some("def..gh")),
            ("-k 2,2", Some("def")),
            ("-k1,2", Some("abc.def")),
            ("-k0,1", Some("abc")),
            ("-k1.2,2.1", Some("bc.d")),
            ("-k1.3,1.5", Some("c.d")),
            ("-k3,3", Some("")),
            ("-k2,1", Some("")),
            ("-k4,9", Some("gh")),
            ("-k4.2,4.9", Some("h")),
            ("-k4.3", None),
            ("-k5", None),
        ] {
            assert_eq!(select(options, "abc.def..gh"), expected, "{options}");
        }
        assert_eq!(select("-k2,2", "abc."), None);
    }

    #[test]
    fn free_flags_reach_the_ranges_that_have_none() {
        let flags = |options| KeyFields::of(options).ranges.iter().map(|r| (r.numeric, r.reverse)).collect::<Vec<_>>();
        assert_eq!(flags("-k1,1 -k2n,2 -k3,3r -nr"), [(true, true), (true, false), (false, true)]);
        assert_eq!(flags("-n -r"), [(true, true)]);
        assert_eq!(flags("-k1,1rn"), [(true, true)]);

        let mut ignored = Vec::new();
        assert_eq!(KeyFields::parse("s", "-rn", vec![9], &mut ignored).unwrap().ranges, [KeyRange::WHOLE]);
        assert_eq!(ignored, ["-rn in s"]);
        for wrong in ["-k", "-kx", "-k1,", "-k1g", "-k1,2,3"] {
            assert!(KeyFields::parse("s", wrong, vec![9], &mut ignored).is_err(), "{wrong}");
        }
    }
}
