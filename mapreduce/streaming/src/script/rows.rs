//! Rejoins a CSV row that a script prints as several lines, because a quoted field holds a line break.
//!
//! A script may print anything, so lines are joined only if the script was given such a row itself, and only where
//! they hold a well-formed quoted field.

use std::cell::RefCell;
use std::collections::HashSet;
use std::hash::{DefaultHasher, Hasher};

use chunkmill_task::error::Result;
use chunkmill_task::limits::MAX_RECORD_BYTES;
use chunkmill_task::raw;
use chunkmill_task::record::Block;
use chunkmill_task::record::Dialect;
use memchr::{memchr, memchr_iter, memchr2};

/// What a script printed.
pub enum Printed<'a> {
    /// Whole lines, each ended by LF.
    Lines(&'a [u8]),
    /// One record that holds line breaks, without its final LF.
    Row(&'a [u8]),
}

/// The most hashes that [`InputLineBreaks`] keeps. Once it is full, every line counts as a match.
const MAX_LINE_ENDS: usize = 1 << 20;

/// Remembers where the CSV rows that a script was fed had line breaks inside them.
pub struct InputLineBreaks {
    /// Absent unless the input is CSV.
    separator: Option<u8>,
    /// For each line break within a row, a hash of the text before it.
    line_ends: RefCell<HashSet<u64>>,
}

impl InputLineBreaks {
    pub fn new(separator: Option<u8>) -> Self {
        Self { separator, line_ends: RefCell::default() }
    }

    /// Records the line breaks within a block's rows. Few rows have one, so the block is searched as a whole first.
    pub fn note_block(&self, block: &Block) {
        if self.separator.is_some() && memchr_iter(b'\n', block).count() > raw::record_count(block) {
            block.records().for_each(|row| self.note(&row));
        }
    }

    /// Records the line breaks within a row, or a part of one.
    #[inline]
    pub fn note(&self, record: &[u8]) {
        if self.separator.is_some() {
            for end in memchr_iter(b'\n', record) {
                let mut line_ends = self.line_ends.borrow_mut();
                if line_ends.len() < MAX_LINE_ENDS {
                    line_ends.insert(hash_of_end(&record[..end]));
                }
            }
        }
    }

    /// Whether some row that was fed had a line break after text that ends like `line`.
    fn had_break_after(&self, line: &[u8]) -> bool {
        let line_ends = self.line_ends.borrow();
        line_ends.len() == MAX_LINE_ENDS || line_ends.contains(&hash_of_end(line))
    }
}

/// Hashes the last bytes of the line's last field, ignoring letter case.
fn hash_of_end(line: &[u8]) -> u64 {
    let (last, mut hasher) = (line.trim_ascii_end().iter().rev().take(32), DefaultHasher::new());
    last.take_while(|byte| !b"\"\t\n".contains(byte)).for_each(|byte| hasher.write_u8(byte.to_ascii_lowercase()));
    hasher.finish()
}

pub struct RowJoiner<'a> {
    fed: &'a InputLineBreaks,
    /// The buffered lines, starting with one whose quote has not closed yet.
    held: Vec<u8>,
    /// The held lines are searched again when they have grown to this, which keeps the time linear.
    next_search: usize,
}

impl<'a> RowJoiner<'a> {
    pub fn new(fed: &'a InputLineBreaks) -> Self {
        Self { fed, held: Vec::new(), next_search: 0 }
    }

    /// `lines` are each ended by LF.
    pub fn push(&mut self, lines: &[u8], mut take: impl FnMut(Printed) -> Result) -> Result {
        if self.fed.line_ends.borrow().is_empty() {
            return take(Printed::Lines(lines));
        }
        self.held.extend_from_slice(lines);
        if self.held.len() >= self.next_search {
            let taken = cut(&self.held, self.fed, self.held.len() > MAX_RECORD_BYTES, take)?;
            self.held.drain(..taken);
            self.next_search = 2 * self.held.len();
        }
        Ok(())
    }

    pub fn finish(self, take: impl FnMut(Printed) -> Result) -> Result {
        cut(&self.held, self.fed, true, take).map(drop)
    }
}

/// Splits `lines` into records for `take`. Returns how many bytes were consumed: all of them if `at_end`.
fn cut(lines: &[u8], fed: &InputLineBreaks, at_end: bool, mut take: impl FnMut(Printed) -> Result) -> Result<usize> {
    let mut take = |printed: Printed| if matches!(printed, Printed::Lines([])) { Ok(()) } else { take(printed) };
    let (mut taken, mut start) = (0, 0);
    while start < lines.len() {
        start += match examine(&lines[start..], fed) {
            LineMatch::Row(length) => {
                take(Printed::Lines(&lines[taken..start]))?;
                take(Printed::Row(&lines[start..start + length - 1]))?;
                taken = start + length;
                length
            }
            LineMatch::OpenQuote(_) if !at_end => break,
            LineMatch::Lines(length) | LineMatch::OpenQuote(length) => length,
        };
    }
    take(Printed::Lines(&lines[taken..start])).map(|()| start)
}

/// What a buffer of lines starts with, and its length in bytes.
enum LineMatch {
    /// One record of several lines.
    Row(usize),
    /// Lines that are a record each.
    Lines(usize),
    /// As `Lines`, unless later lines close a quote that is open in these.
    OpenQuote(usize),
}

fn examine(lines: &[u8], fed: &InputLineBreaks) -> LineMatch {
    let separator = fed.separator.unwrap_or(b',');
    let is_boundary = |byte: u8| byte == separator || matches!(byte, b',' | b'\t');
    let through_line_of = |at: usize| memchr(b'\n', &lines[at..]).map_or(lines.len(), |end| at + end + 1);
    let (mut from, mut quoted_bytes, mut quotes_a_tab) = (0, 0, false);
    while let Some(at) = memchr2(b'"', b'\n', &lines[from..]).map(|at| from + at).filter(|&at| lines[at] == b'"') {
        from = at + 1;
        if at == 0 || is_boundary(lines[at - 1]) {
            let Some(length) = Dialect::standard(separator).closing_quote(&lines[from..]) else {
                return LineMatch::OpenQuote(through_line_of(at));
            };
            quotes_a_tab |= lines[from..from + length].contains(&b'\t');
            (from, quoted_bytes) = (from + length + 1, quoted_bytes + length + 2);
            if !is_boundary(lines[from]) && !matches!(lines[from], b'\n' | b'\r') {
                return LineMatch::Lines(through_line_of(at));
            }
        }
    }
    let (first, length) = (through_line_of(0), through_line_of(from));
    let row = lines[..length].trim_ascii_end();
    // The script may have changed the text, so that no hash matches. Then the lines count as a row only if they have
    // other fields beside the quoted one.
    let is_row =
        || fed.had_break_after(&lines[..first]) || (row.len() > quoted_bytes && !(quotes_a_tab && are_pairs(row)));
    if length > first && is_row() { LineMatch::Row(length) } else { LineMatch::Lines(length) }
}

/// Whether all lines have equally many TABs. Lines such as `"to TAB 1` and `be" TAB 1` are separate key/value pairs
/// from a word count, although their quotes match.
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
            let (fed, mut records) = (InputLineBreaks::new(Some(b';')), Vec::new());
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
            "\"A\nB\"",
            "\"To be",
            "or not\"",
            "3;\"never closed",
            "last",
        ];
        assert_eq!(records("\"a\nb\"", &(wanted.join("\n") + "\n")), wanted);
        let tabs = "1;\"z\tb\nc\td\"";
        assert_eq!(records(tabs, &format!("{tabs}\n")), [tabs]);
        assert_eq!(records(tabs, &"a\";\"b\n".repeat(20_000)).len(), 20_000);
        assert_eq!(records("\"a b\"", "\"a\nb\"\n"), ["\"a", "b\""]);
    }
}
