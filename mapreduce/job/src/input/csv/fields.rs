//! The fields of one row, as they are written and as they are meant.

use memchr::{memchr, memchr2};

/// How a CSV file is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dialect {
    /// What stands between two fields.
    pub separator: u8,
    /// Whether, within quotes, a backslash escapes a quote or a backslash.
    pub backslash: bool,
}

impl Dialect {
    /// With quotes doubled, as RFC 4180 has it.
    pub fn standard(separator: u8) -> Self {
        Self { separator, backslash: false }
    }

    /// Where the quote lies that closes a field. `bytes` starts after the one that opens it.
    #[inline]
    pub fn closing_quote(self, bytes: &[u8]) -> Option<usize> {
        let mut from = 0;
        loop {
            let rest = bytes.get(from..)?;
            let at = from + if self.backslash { memchr2(b'"', b'\\', rest) } else { memchr(b'"', rest) }?;
            match bytes[at..] {
                [b'\\', ..] | [b'"', b'"', ..] => from = at + 2,
                _ => return Some(at),
            }
        }
    }

    /// The fields with their quotes. An empty row has one.
    #[inline]
    pub(super) fn fields(self, row: &[u8]) -> impl Iterator<Item = &[u8]> {
        let mut rest = Some(row);
        std::iter::from_fn(move || {
            let row = rest?;
            let quoted = row.strip_prefix(b"\"").and_then(|text| self.closing_quote(text)).map_or(0, |at| at + 2);
            let end = row[quoted..].iter().position(|&byte| byte == self.separator).map(|at| quoted + at);
            rest = end.map(|end| &row[end + 1..]);
            Some(&row[..end.unwrap_or(row.len())])
        })
    }

    /// The text of a field, which is put into `buffer` if it had quotes.
    #[inline]
    pub(super) fn unquote<'a>(self, field: &'a [u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
        let Some(quoted) = field.strip_prefix(b"\"") else { return field };
        let mut text = &quoted[..self.closing_quote(quoted).unwrap_or(quoted.len())];
        buffer.clear();
        while let Some(at) = memchr2(b'"', if self.backslash { b'\\' } else { b'"' }, text) {
            let escapes = matches!(text.get(at + 1), Some(b'"' | b'\\'));
            buffer.extend_from_slice(&text[..at]);
            buffer.push(text[at + usize::from(escapes)]);
            text = &text[at + 1 + usize::from(escapes)..];
        }
        buffer.extend_from_slice(text);
        buffer
    }

    /// The names in a header, without the spaces around them.
    pub(super) fn names(self, header: &[u8]) -> Vec<Vec<u8>> {
        self.fields(header).map(|field| self.unquote(field, &mut Vec::new()).trim_ascii().to_vec()).collect()
    }
}

/// Appends a field's text in quotes.
pub(super) fn push_quoted(text: &[u8], row: &mut Vec<u8>) {
    row.push(b'"');
    for part in text.split_inclusive(|&byte| byte == b'"') {
        row.extend_from_slice(part);
        row.extend(part.last().filter(|&&last| last == b'"'));
    }
    row.push(b'"');
}
