//! Checks JSON's syntax, and finds where each value ends. It accepts what `serde_json` does, in a fraction of the time
//! that the library takes to give a value's text.

use std::borrow::Cow;

use serde::de::IgnoredAny;

/// What nests deeper is left to the library, which needs no stack for it.
const MAX_RECURSION: u32 = 40;

/// A position in a text. Each method skips white space first, and returns `None` if the text is not JSON there.
pub(super) struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    #[inline]
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    /// Enters an array or an object, and says whether it has an item.
    #[inline(always)]
    pub fn open(&mut self, [open, close]: [u8; 2]) -> Option<bool> {
        self.take(open).then(|| !self.take(close))
    }

    /// Follows an item, and says whether there is another.
    #[inline(always)]
    pub fn has_more(&mut self, close: u8) -> Option<bool> {
        if self.take(b',') { Some(true) } else { self.take(close).then_some(false) }
    }

    #[inline]
    pub fn is_at_end(&mut self) -> bool {
        self.peek().is_none()
    }

    /// A member's name, and the colon after it.
    #[inline(always)]
    pub fn name(&mut self) -> Option<Cow<'a, str>> {
        self.peek().filter(|&first| first == b'"')?;
        let start = self.at;
        let name = match self.skip_string()? {
            false => Cow::Borrowed(self.text.get(start + 1..self.at - 1)?),
            true => Cow::Owned(serde_json::from_str(&self.text[start..self.at]).ok()?),
        };
        self.take(b':').then_some(name)
    }

    /// The text of a value.
    #[inline(always)]
    pub fn value(&mut self) -> Option<&'a str> {
        self.peek()?;
        let start = self.at;
        self.skip_value(0)?;
        self.text.get(start..self.at)
    }

    #[inline(always)]
    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.byte()? {
                byte if byte > b' ' => return Some(byte),
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn take(&mut self, wanted: u8) -> bool {
        let is_there = self.peek() == Some(wanted);
        if is_there {
            self.at += 1;
        }
        is_there
    }

    /// The next eight bytes, the first of them lowest. Past the end they are zero.
    #[inline(always)]
    fn word(&self) -> u64 {
        let rest = self.text.as_bytes().get(self.at..).unwrap_or_default();
        match rest.first_chunk() {
            Some(bytes) => u64::from_le_bytes(*bytes),
            None => rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        }
    }

    #[inline(always)]
    fn skip_value(&mut self, depth: u32) -> Option<()> {
        match self.peek()? {
            b'"' => self.skip_string().map(drop),
            b'-' | b'0'..=b'9' => self.skip_number(),
            b'n' => self.skip_literal(b"null"),
            b't' => self.skip_literal(b"true"),
            b'f' => self.skip_literal(b"false"),
            b'[' => self.skip_nested(*b"[]", depth),
            _ => self.skip_nested(*b"{}", depth),
        }
    }

    #[inline(always)]
    fn skip_literal(&mut self, literal: &[u8]) -> Option<()> {
        self.text.as_bytes()[self.at..].starts_with(literal).then(|| self.at += literal.len())
    }

    #[inline(never)]
    fn skip_nested(&mut self, brackets: [u8; 2], depth: u32) -> Option<()> {
        if depth == MAX_RECURSION && self.byte() == Some(brackets[0]) {
            let mut values = serde_json::Deserializer::from_str(&self.text[self.at..]).into_iter::<IgnoredAny>();
            return values.next()?.ok().map(|_| self.at += values.byte_offset());
        }
        let mut has_item = self.open(brackets)?;
        while has_item {
            if brackets[0] == b'{' {
                self.peek().filter(|&first| first == b'"')?;
                self.skip_string().filter(|_| self.take(b':'))?;
            }
            self.skip_value(depth + 1)?;
            has_item = self.has_more(brackets[1])?;
        }
        Some(())
    }

    /// Starts at the opening quote. Returns whether the string has an escape.
    #[inline(always)]
    fn skip_string(&mut self) -> Option<bool> {
        let mut has_escape = false;
        self.at += 1;
        loop {
            let word = self.word();
            let stops = below(word ^ each(b'"'), 1) | below(word ^ each(b'\\'), 1) | below(word, b' ');
            if stops == 0 {
                self.at += 8;
                continue;
            }
            self.at += stops.trailing_zeros() as usize / 8;
            match self.text.as_bytes()[self.at..] {
                [b'"', ..] => {
                    self.at += 1;
                    return Some(has_escape);
                }
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => self.at += 2,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => self.at += 6,
                _ => return None,
            }
            has_escape = true;
        }
    }

    #[inline(always)]
    fn skip_number(&mut self) -> Option<()> {
        self.at += usize::from(self.byte() == Some(b'-'));
        let first = self.byte()?;
        self.skip_digits().filter(|&digits| digits == 1 || first != b'0')?;
        if self.byte() == Some(b'.') {
            self.at += 1;
            self.skip_digits()?;
        }
        if let Some(b'e' | b'E') = self.byte() {
            self.at += 1;
            self.at += usize::from(matches!(self.byte(), Some(b'+' | b'-')));
            self.skip_digits()?;
        }
        Some(())
    }

    /// Returns how many there are, which must be at least one.
    #[inline(always)]
    fn skip_digits(&mut self) -> Option<usize> {
        let start = self.at;
        loop {
            // Only a digit is left with less than 10. A carry spoils no byte before the first that is not one.
            let values = self.word() ^ each(b'0');
            let others = (values.wrapping_add(each(0x80 - 10)) | values) & each(0x80);
            self.at += others.trailing_zeros() as usize / 8;
            if others != 0 {
                return Some(self.at - start).filter(|&digits| digits > 0);
            }
        }
    }
}

const fn each(byte: u8) -> u64 {
    u64::from_ne_bytes([byte; 8])
}

/// Its lowest bit is in the first byte that is less than `limit`, which is at most 128. It is zero if there is none.
#[inline(always)]
fn below(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(each(limit)) & !word & each(0x80)
}

#[cfg(test)]
mod tests {
    use serde_json::value::RawValue;

    use super::*;

    fn compare_with_the_library(text: &str) -> bool {
        let mut scanner = Scanner::new(text);
        let found = scanner.value().filter(|_| scanner.is_at_end());
        assert_eq!(found, serde_json::from_str::<&RawValue>(text).ok().map(RawValue::get), "{text:?}");
        found.is_some()
    }

    #[test]
    fn damaged_rows_are_accepted_exactly_where_the_library_accepts_them() {
        let row = r#" {"a\"é": [0, -1.50e+3, 123456789012345678, {}, [ ]], "b" :{"\ud800":"a long \\ \u00e9 string\n"},
            "":true,"d":[false,null,2E7,0.25]}"#;
        let deep = format!("{}{row}{}", "[{\"k\":".repeat(19), "}]".repeat(19));
        let alphabet = Vec::from_iter("{}[]\",:\\/ \t\r\n\x0c\0\x1f\x7f-+.019eEuatnfé\u{10ffff}".chars());
        let mut accepted = 0;
        for seed in 0..20_000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut text = Vec::from_iter(if seed % 4 == 0 { deep.chars() } else { row.chars() });
            for _ in 0..rng.u8(..3) {
                let start = rng.usize(..text.len());
                text.splice(start..start + rng.usize(..2), rng.choice(&alphabet).copied().filter(|_| rng.u8(..4) > 0));
            }
            accepted += usize::from(compare_with_the_library(&String::from_iter(&text)));
            let start = rng.usize(..text.len());
            compare_with_the_library(&String::from_iter(text[start..].iter().take(rng.usize(..24))));
        }
        assert!((7000..18_000).contains(&accepted), "{accepted}");
    }

    #[test]
    fn any_depth_is_skipped() {
        let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
        assert!(compare_with_the_library(&deep) && !compare_with_the_library(&deep[1..]));
    }
}
