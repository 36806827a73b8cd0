//! Keeps a CSV row whole that a script prints over several lines.
//!
//! A script may print anything, so lines are joined only if the script was given such a row itself, and only where
//! they hold a well-formed quoted field.

use std::cell::Cell;

use chunkmill_job::raw::Dialect;
use chunkmill_job::{MAX_RECORD_BYTES, Result};
use memchr::{memchr, memchr_iter, memchr2};

/// What a script printed.
pub enum Printed<'a> {
    /// Whole lines, each ended by LF.
    Lines(&'a [u8]),
    /// One record that holds line ends, without the last.
    Row(&'a [u8]),
}

/// What is known of the rows that a script is given.
pub struct Fed {
    /// Absent unless the input is CSV.
    separator: Option<u8>,
    spans_lines: Cell<bool>,
}

impl Fed {
    pub fn new(separator: Option<u8>) -> Self {
        Self { separator, spans_lines: Cell::new(false) }
    }

    /// Takes note of a record, or of a part of one.
    #[inline]
    pub fn note(&self, record: &[u8]) {
        if self.separator.is_some() && memchr(b'\n', record).is_some() {
            self.spans_lines.set(true);
        }
    }
}

pub struct RowJoiner<'a> {
    fed: &'a Fed,
    /// Lines from one with a quote that has not closed yet.
    held: Vec<u8>,
    /// The held lines are searched again when they have grown to this, which keeps the time linear.
    next_search: usize,
}

impl<'a> RowJoiner<'a> {
    pub fn new(fed: &'a Fed) -> Self {
        Self { fed, held: Vec::new(), next_search: 0 }
    }

    /// `lines` are each ended by LF.
    pub fn push(&mut self, lines: &[u8], mut take: impl FnMut(Printed) -> Result) -> Result {
        let Some(separator) = self.fed.separator.filter(|_| self.fed.spans_lines.get()) else {
            return take(Printed::Lines(lines));
        };
        self.held.extend_from_slice(lines);
        if self.held.len() >= self.next_search {
            let taken = cut(&self.held, separator, self.held.len() > MAX_RECORD_BYTES, take)?;
            self.held.drain(..taken);
            self.next_search = 2 * self.held.len();
        }
        Ok(())
    }

    pub fn finish(self, take: impl FnMut(Printed) -> Result) -> Result {
        self.fed.separator.map_or(Ok(()), |separator| cut(&self.held, separator, true, take).map(drop))
    }
}

/// Returns how many bytes were taken: all of them if `at_end`.
fn cut(lines: &[u8], separator: u8, at_end: bool, mut take: impl FnMut(Printed) -> Result) -> Result<usize> {
    let (mut taken, mut start) = (0, 0);
    while let Some(line_end) = memchr(b'\n', &lines[start..]) {
        match row_end(&lines[start..], separator) {
            Some(end) if end > line_end => {
                take(Printed::Lines(&lines[taken..start]))?;
                take(Printed::Row(&lines[start..start + end]))?;
                start += end + 1;
                taken = start;
            }
            None if !at_end => break,
            _ => start += line_end + 1,
        }
    }
    take(Printed::Lines(&lines[taken..start])).map(|()| start)
}

/// The LF that ends the first record, which is the first of all unless a well-formed row goes on past it. `None` if a
/// quote is still open.
fn row_end(lines: &[u8], separator: u8) -> Option<usize> {
    let is_boundary = |byte: u8| byte == separator || matches!(byte, b',' | b'\t');
    let (mut from, mut quotes_a_tab) = (0, false);
    loop {
        let at = from + memchr2(b'"', b'\n', &lines[from..])?;
        if lines[at] == b'\n' {
            return if quotes_a_tab && are_pairs(&lines[..at]) { memchr(b'\n', lines) } else { Some(at) };
        }
        from = at + 1;
        if at == 0 || is_boundary(lines[at - 1]) {
            let closing = from + Dialect::standard(separator).closing_quote(&lines[from..])?;
            quotes_a_tab |= lines[from..closing].contains(&b'\t');
            from = closing + 1;
            if !is_boundary(lines[from]) && !matches!(lines[from], b'\n' | b'\r') {
                return memchr(b'\n', lines);
            }
        }
    }
}

/// Lines such as `"to TAB 1` and `be" TAB 1` are a word count's, whatever their quotes say.
fn are_pairs(lines: &[u8]) -> bool {
    let mut tabs = lines.split(|&byte| byte == b'\n').map(|line| memchr_iter(b'\t', line).count());
    let first = tabs.next();
    tabs.all(|count| Some(count) == first)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The records of a script that was fed `row`, whether its lines come together or one by one.
    fn records(row: &str, printed: &str) -> Vec<String> {
        let [together, apart] = [vec![printed], printed.split_inclusive('\n').collect()].map(|pushes| {
            let (fed, mut records) = (Fed::new(Some(b';')), Vec::new());
            let mut keep = |printed: Printed| {
                match printed {
                    Printed::Lines(lines) => records.extend(str::from_utf8(lines)?.lines().map(str::to_owned)),
                    Printed::Row(row) => records.push(String::from_utf8(row.to_vec())?),
                }
                Ok(())
            };
            fed.note(row.as_bytes());
            let mut joiner = RowJoiner::new(&fed);
            pushes.iter().for_each(|lines| joiner.push(lines.as_bytes(), &mut keep).unwrap());
            joiner.finish(keep).unwrap();
            records
        });
        assert_eq!(together, apart);
        together
    }

    #[test]
    fn only_well_formed_rows_are_joined() {
        let wanted = [
            "5\" disk",
            "1;\"a\n\"\"b\"\"\n\nc\";\"d\ne\"",
            "\"loose",
            "key\t\"a\nb\"\t1",
            "\"to\t1",
            "be\"\t1",
            "2,\"x\ny\"",
            "3;\"never closed",
            "last",
        ];
        assert_eq!(records("\"a\nb\"", &(wanted.join("\n") + "\n")), wanted);
        assert_eq!(records("\"a b\"", "\"a\nb\"\n"), ["\"a", "b\""]);
    }
}
