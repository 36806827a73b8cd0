//! Finds a CSV file's separator and its header, from its first rows. Where they leave it open, the file is refused.

use std::cmp::Reverse;
use std::ops::Range;

use super::header::{self, Ambiguous, SampledRow};
use super::rows::RowParser;
use crate::error::FormatError;
use crate::formats::stream::{Frame, RecordParser, frame};
use crate::record::csv_fields::{Dialect, shown};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How many rows are examined, leading comments aside.
const SAMPLE_ROWS: usize = 50;
/// If more lines than this have only one field, they are not a title: the file has one column.
const MAX_TITLE_LINES: usize = 20;

/// What the user has said of the files.
pub struct LayoutOptions {
    pub separator: Option<u8>,
    pub backslash: bool,
    pub header: bool,
    /// Exactly so many lines lie above the table.
    pub skip_lines: Option<u32>,
}

/// Where the table lies in a file. Positions are offsets into the sample.
#[derive(Debug)]
pub struct CsvLayout {
    pub separator: u8,
    pub columns: usize,
    pub header: Option<Range<usize>>,
    pub rows_start: usize,
    pub lines_above_header: usize,
    /// Whether a longer sample would add nothing.
    pub is_sure: bool,
}

/// `None` if the sample is too short to tell. `at_end` says that it is the whole file.
pub fn find(sample: &[u8], at_end: bool, options: &LayoutOptions) -> Result<Option<CsvLayout>, FormatError> {
    let mut start = 0;
    for _ in 0..options.skip_lines.unwrap_or(0) {
        match line_at(sample, start, at_end) {
            Some((_, end)) => start = end,
            None if at_end => break,
            None => return Ok(None),
        }
    }
    let mut stated = options.separator;
    // Excel reads and writes this line.
    if let Some((line, end)) = line_at(sample, start, at_end)
        && let [b's', b'e', b'p', b'=', separator] | [b'"', b's', b'e', b'p', b'=', separator, b'"'] = sample[line]
        && separator != b'"'
    {
        (stated, start) = (Some(separator), end);
    }
    let seeks_header = options.header && options.skip_lines.is_none();
    let read = |separator| {
        SeparatorCandidate::new(
            sample,
            start,
            at_end,
            Dialect { separator, backslash: options.backslash },
            seeks_header,
        )
    };
    let candidate = match stated {
        Some(separator) => read(separator),
        None => {
            let present = SEPARATORS.into_iter().filter(|&byte| byte == b',' || sample[start..].contains(&byte));
            choose_separator(present.map(read).collect(), options.header)?
        }
    };
    let width = candidate.table.map_or(1, |(_, fields)| fields);
    let index = if seeks_header { header::find(&candidate.rows, candidate.comments, width) } else { Ok(0) };
    let index =
        index.map_err(|Ambiguous(first, second)| explain(sample, &candidate.rows[first], &candidate.rows[second]))?;
    let header = candidate.rows.get(index).filter(|_| options.header);
    if options.header && header.is_none() && !at_end {
        return Ok(None);
    }
    Ok(Some(CsvLayout {
        separator: candidate.separator,
        columns: header.map_or(candidate.rows.iter().map(|row| row.fields).max().unwrap_or(0), |row| row.fields),
        header: header.map(|row| row.body.clone()),
        rows_start: header.map_or(start, |row| row.end),
        lines_above_header: index,
        is_sure: at_end || candidate.rows.len() - candidate.comments == SAMPLE_ROWS,
    }))
}

fn explain(sample: &[u8], first: &SampledRow, second: &SampledRow) -> FormatError {
    let lines = || std::iter::successors(line_at(sample, 0, true), |&(_, end)| line_at(sample, end, true));
    let lines_before = |row: &SampledRow| lines().take_while(|(line, _)| line.start < row.body.start).count();
    FormatError(format!(
        "its header could be {} or {}; pass --csv-skip-lines {} for the first, or {} for the second",
        shown(&sample[first.body.clone()]),
        shown(&sample[second.body.clone()]),
        lines_before(first),
        lines_before(second)
    ))
}

/// The line that starts at `start`, and where the next one does.
fn line_at(sample: &[u8], start: usize, at_end: bool) -> Option<(Range<usize>, usize)> {
    match frame::line(sample.get(start..).filter(|rest| !rest.is_empty())?, at_end) {
        Frame::Record { body, length } => Some((start..start + body.end, start + length)),
        _ => None,
    }
}

/// Picks the separator that makes the best table. The first candidate is the comma.
fn choose_separator(
    mut candidates: Vec<SeparatorCandidate>,
    has_header: bool,
) -> Result<SeparatorCandidate, FormatError> {
    if !has_header && candidates[0].rows.iter().all(|row| row.fields > 1) {
        return Ok(candidates.swap_remove(0));
    }
    // The sort is stable, so commas win where no separator makes a table.
    candidates.sort_by_key(|candidate| Reverse(candidate.merit()));
    match &candidates[..] {
        [best, next, ..] if best.merit().is_some() && best.merit() == next.merit() => Err(FormatError(format!(
            "both '{}' and '{}' could separate its fields; say which with --csv-separator",
            best.separator.escape_ascii(),
            next.separator.escape_ascii()
        ))),
        _ => Ok(candidates.swap_remove(0)),
    }
}

/// The first rows of a file, if it had this separator.
struct SeparatorCandidate {
    separator: u8,
    rows: Vec<SampledRow>,
    /// How many of the first rows start with `#`.
    comments: usize,
    /// The first row with several fields and the usual number of them, unless the file has one column.
    table: Option<(usize, usize)>,
}

impl SeparatorCandidate {
    fn new(sample: &[u8], mut start: usize, at_end: bool, dialect: Dialect, seeks_header: bool) -> Self {
        let (mut parser, mut rows, mut comments) = (RowParser::new(dialect, false, None), Vec::new(), 0);
        while start < sample.len() && rows.len() - comments < SAMPLE_ROWS {
            let (body, end, is_valid) = match parser.frame(&sample[start..], at_end) {
                Ok(Frame::Record { body, length }) => (start..start + body.end, start + length, true),
                Ok(Frame::Skip(length)) => {
                    start += length;
                    continue;
                }
                Ok(Frame::Incomplete) => break,
                // It may be a title, or a row with another separator. If not, the file's reader will refuse it.
                Err(_) => match line_at(sample, start, at_end) {
                    Some((line, end)) => (line, end, false),
                    None => break,
                },
            };
            comments += usize::from(seeks_header && comments == rows.len() && sample[start] == b'#');
            let text = &sample[body.clone()];
            rows.push(SampledRow::new(
                body,
                end,
                text,
                &if is_valid { dialect.names(text) } else { vec![text.to_vec()] },
            ));
            start = end;
        }
        let most_titles = if seeks_header { MAX_TITLE_LINES } else { 0 };
        let first = (comments..rows.len()).take(most_titles + 1).find(|&index| rows[index].fields > 1);
        let table = first.map(|first| (first, usual_fields(&rows[first..]))).filter(|&(_, fields)| fields > 1);
        Self { separator: dialect.separator, rows, comments, table }
    }

    /// A table is better if no line of one field interrupts it, then if it starts sooner, then if more rows fit it.
    fn merit(&self) -> Option<(bool, Reverse<usize>, usize)> {
        let (first, fields) = self.table?;
        let rows = &self.rows[first..];
        let is_unbroken = rows.is_sorted_by_key(|row| row.fields == 1);
        Some((is_unbroken, Reverse(first), rows.iter().filter(|row| row.fields == fields).count()))
    }
}

/// The most common number of fields, and the greater of two that are as common.
fn usual_fields(rows: &[SampledRow]) -> usize {
    let count = |fields| rows.iter().filter(|row| row.fields == fields).count();
    rows.iter().map(|row| row.fields).max_by_key(|&fields| (count(fields), fields)).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The separator and the header, or the refusal.
    fn header_of(file: &str, skip_lines: Option<u32>) -> String {
        match find(
            file.as_bytes(),
            true,
            &LayoutOptions { separator: None, backslash: false, header: true, skip_lines },
        ) {
            Ok(layout) => layout.map(|it| format!("{} {}", it.separator as char, &file[it.header.unwrap()])).unwrap(),
            Err(refusal) => refusal.0,
        }
    }

    #[test]
    fn what_lies_above_the_header_is_passed_over() {
        for above in [
            "",
            "\n\r\n",
            "sep=,\n",
            "\"sep=,\"\r\n",
            "# exported 2026-01-31\n# by the shop\n",
            "# exported, at last\n",
            "Sales\n",
            "Sales; 2026\nAll \"shops\"\n\"North\" first\n",
            "Sales,\n,\n",
            "Sales, January, 2026\n\n",
            "Report date,2026-01-31\n\n",
        ] {
            assert_eq!(header_of(&format!("{above}id,qty\n1,4\n2,5\n"), None), ", id,qty", "{above:?}");
        }
        for above in ["Shops\n\n", "Shops,,\n", "# shops\n", "Account,7\nFrom,May\n\n"] {
            assert_eq!(header_of(&format!("{above}a,b,c\nx,y,z\nu,v,w\n"), None), ", a,b,c", "{above:?}");
        }
    }

    #[test]
    fn an_odd_header_is_still_the_header() {
        for (header, rows) in [
            ("#id,qty", "1,4\n"),
            ("# id,qty", "1,4\n"),
            (",qty", "0,4\n"),
            ("name,", "al,\nbo,\n"),
            ("land,2025,2026", "no,1,2\n"),
            ("name,qty", "bolt,NA,\nnut,3,\nscrew,4,\n"),
            ("x,y", "r1,NA,NA\nr2,1,2\nr3,3,4\n"),
            ("# x,y", "nan,nan\n1,2\n3,4\n"),
            ("a,b", "\nx,y\n\nu,1\n"),
            ("a,b", "1,2,\n3,4,\n"),
            ("a,b,c", "x,y\nu,v\n"),
            ("# of items", "1\n2\n"),
            ("name", "al\nSmith, Bo\ncy\ndi\n"),
            ("id,tags", "1,a|b\n2,c|d,spare\n3,e|f\n"),
        ] {
            assert_eq!(header_of(&format!("{header}\n{rows}"), None), format!(", {header}"));
        }
    }

    #[test]
    fn the_separator_is_the_one_that_makes_a_table() {
        assert_eq!(header_of("id;price\n1;2,5\n2;3,5\n", None), "; id;price");
        assert_eq!(header_of("Sales, 2026\nid;price\n1;2,5\n2;3,5\n", None), "; id;price");
        assert_eq!(header_of("\"id\"\t\"a,b\"\n1\t2\n", None), "\t \"id\"\t\"a,b\"");
        assert_eq!(header_of("sep=:\nid:a,b\n1:2,3\n", None), ": id:a,b");
    }

    #[test]
    fn an_unclear_header_is_refused_until_an_option_settles_it() {
        let file = "\nname\nSmith, Al\nJones, Bo\n";
        let refusal =
            "its header could be `name` or `Smith, Al`; pass --csv-skip-lines 1 for the first, or 2 for the second";
        assert_eq!(header_of(file, None), refusal);
        assert_eq!([header_of(file, Some(1)), header_of(file, Some(2))], [", name", ", Smith, Al"]);
        for file in [
            "page\nhome\nabout\nshop, all\n404, not found\n",
            "x,y\nr1,a,b\nr2,1,2\nr3,3,4\n",
            "id,,\n1,x,1\n2,y,2\n",
            ",\n1,2\n3,4\n",
            "Exported Jan 5, 2026\nitem,qty\nbolt,2\n",
            "Sales,,\nRegion,North,\n,,\nitem,qty,price\nbolt,2,5\n",
            "Sales, January, 2026\nitem,city\nbolt,oslo\nnut,rome\n",
        ] {
            assert!(header_of(file, None).starts_with("its header could be"), "{file:?}");
        }
        assert!(header_of("item;price, EUR\nnut;1,5\n", None).contains("--csv-separator"));
    }
}
