//! Finds a CSV file's separator and its header, from its first rows. Where they leave it open, the file is refused.

use std::cmp::Reverse;
use std::ops::Range;

use super::fields::Dialect;
use super::rows::CsvRows;
use super::shown;
use crate::input::piece::Refusal;
use crate::input::reader::Lines;
use crate::{Frame, Reader};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How many rows are examined, leading comments aside.
const SAMPLE_ROWS: usize = 50;
/// More lines of one field than this are no title, but the file's one column.
const MOST_TITLE_LINES: usize = 20;

/// What the user has said of the files.
pub struct Wishes {
    pub separator: Option<u8>,
    pub backslash: bool,
    pub header: bool,
    /// Exactly so many lines lie above the table.
    pub skip_lines: Option<u32>,
}

/// Places are offsets into the sample.
#[derive(Debug)]
pub struct Layout {
    pub separator: u8,
    pub columns: usize,
    pub header: Option<Range<usize>>,
    pub rows_start: usize,
    pub lines_above_header: usize,
    /// Whether a longer sample would add nothing.
    pub is_sure: bool,
}

/// `None` if the sample is too short to tell. `at_end` says that it is the whole file.
pub fn find(sample: &[u8], at_end: bool, wishes: &Wishes) -> Result<Option<Layout>, Refusal> {
    let mut start = 0;
    for _ in 0..wishes.skip_lines.unwrap_or(0) {
        match line_at(sample, start, at_end) {
            Some((_, end)) => start = end,
            None if at_end => break,
            None => return Ok(None),
        }
    }
    let mut stated = wishes.separator;
    // Excel reads and writes this line.
    if let Some((line, end)) = line_at(sample, start, at_end)
        && let [b's', b'e', b'p', b'=', separator] | [b'"', b's', b'e', b'p', b'=', separator, b'"'] = sample[line]
        && separator != b'"'
    {
        (stated, start) = (Some(separator), end);
    }
    let seeks_header = wishes.header && wishes.skip_lines.is_none();
    let read = |separator| {
        Reading::new(sample, start, at_end, Dialect { separator, backslash: wishes.backslash }, seeks_header)
    };
    let reading = match stated {
        Some(separator) => read(separator),
        None => {
            let present = SEPARATORS.into_iter().filter(|&byte| byte == b',' || sample[start..].contains(&byte));
            choose_separator(present.map(read).collect(), wishes.header)?
        }
    };
    let index = if seeks_header { reading.find_header(sample)? } else { 0 };
    let header = reading.rows.get(index).filter(|_| wishes.header);
    if wishes.header && header.is_none() && !at_end {
        return Ok(None);
    }
    Ok(Some(Layout {
        separator: reading.separator,
        columns: header.map_or(reading.rows.iter().map(|row| row.fields).max().unwrap_or(0), |row| row.fields),
        header: header.map(|row| row.body.clone()),
        rows_start: header.map_or(start, |row| row.end),
        lines_above_header: index,
        is_sure: at_end || reading.rows.len() - reading.comments == SAMPLE_ROWS,
    }))
}

/// The line that starts at `start`, and where the next one does.
fn line_at(sample: &[u8], start: usize, at_end: bool) -> Option<(Range<usize>, usize)> {
    match Lines.read(sample.get(start..).filter(|rest| !rest.is_empty())?, at_end) {
        Ok(Frame::Record { body, length }) => Some((start..start + body.end, start + length)),
        _ => None,
    }
}

/// The first reading is by commas.
fn choose_separator(mut readings: Vec<Reading>, has_header: bool) -> Result<Reading, Refusal> {
    if !has_header && readings[0].rows.iter().all(|row| row.fields > 1) {
        return Ok(readings.swap_remove(0));
    }
    // The sort is stable, so commas win where no separator makes a table.
    readings.sort_by_key(|reading| Reverse(reading.merit()));
    match &readings[..] {
        [best, next, ..] if best.merit().is_some() && best.merit() == next.merit() => Err(Refusal(format!(
            "both '{}' and '{}' could separate its fields; say which with --csv-separator",
            best.separator.escape_ascii(),
            next.separator.escape_ascii()
        ))),
        _ => Ok(readings.swap_remove(0)),
    }
}

/// The first rows of a file, if it had this separator.
struct Reading {
    separator: u8,
    rows: Vec<Row>,
    /// How many of the first rows start with `#`.
    comments: usize,
    /// The first row with several fields and the usual number of them, unless the file has one column.
    table: Option<(usize, usize)>,
}

struct Row {
    body: Range<usize>,
    /// Where the next line starts.
    end: usize,
    fields: usize,
    /// Whether no field but perhaps the first holds anything, as in a title that a spreadsheet has padded.
    is_lone: bool,
    is_empty: bool,
    /// Whether a field starts with a digit, as numbers and dates do and names seldom.
    has_number: bool,
}

impl Reading {
    fn new(sample: &[u8], mut start: usize, at_end: bool, dialect: Dialect, seeks_header: bool) -> Self {
        let (reader, mut rows, mut comments) = (CsvRows::new(dialect, false), Vec::new(), 0);
        while start < sample.len() && rows.len() - comments < SAMPLE_ROWS {
            let (body, end, is_valid) = match reader.read(&sample[start..], at_end) {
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
            let names =
                if is_valid { dialect.names(&sample[body.clone()]) } else { vec![sample[body.clone()].to_vec()] };
            let is_number = |name: &Vec<u8>| matches!(name[..], [b'0'..=b'9', ..] | [b'-' | b'.', b'0'..=b'9', ..]);
            let (is_lone, has_number) = (names[1..].iter().all(Vec::is_empty), names.iter().any(is_number));
            let is_empty = is_lone && names[0].is_empty();
            rows.push(Row { body, end, fields: names.len(), is_lone, is_empty, has_number });
            start = end;
        }
        let most_titles = if seeks_header { MOST_TITLE_LINES } else { 0 };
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

    /// The index of the header among the rows.
    fn find_header(&self, sample: &[u8]) -> Result<usize, Refusal> {
        let rows = &self.rows;
        let is_remark = |row: &Row| sample[row.body.clone()].starts_with(b"# ");
        let Some((_, fields)) = self.table else {
            // In `# of items` above numbers, the remark is the name of the column.
            let remarks = rows.iter().take_while(|row| is_remark(row)).count();
            return Ok(remarks.saturating_sub(usize::from(rows.get(remarks).is_none_or(|row| row.has_number))));
        };
        let Some(full) = rows.iter().position(|row| row.fields == fields && !row.is_lone && !is_remark(row)) else {
            return Ok(self.comments);
        };
        let is_set_apart =
            |index: usize| (index..full).any(|at| rows[at].end < rows[at + 1].body.start || rows[at].is_empty);
        let is_no_header = |index: usize| {
            let row = &rows[index];
            let is_comment = index < self.comments && (row.fields != fields || row.is_lone);
            is_comment
                || row.is_empty
                || (row.is_lone && row.fields > 2)
                || (row.fields < fields && is_set_apart(index))
        };
        let Some(doubtful) = (0..full).find(|&index| !is_no_header(index)) else { return Ok(full) };
        let (row, below) = (&rows[doubtful], &rows[full]);
        let names_stand_above_numbers = !below.has_number && rows.get(full + 1).is_some_and(|next| next.has_number);
        if names_stand_above_numbers {
            Ok(full)
        } else if row.fields > fields.max(2)
            || (row.fields + 1 >= fields.max(3) && below.has_number && doubtful + 1 == full)
        {
            Ok(doubtful)
        } else {
            let lines_before = |row: &Row| {
                std::iter::successors(line_at(sample, 0, true), |&(_, end)| line_at(sample, end, true))
                    .take_while(|(line, _)| line.start < row.body.start)
                    .count()
            };
            Err(Refusal(format!(
                "its header could be {} or {}; pass --csv-skip-lines {} for the first, or {} for the second",
                shown(&sample[row.body.clone()]),
                shown(&sample[below.body.clone()]),
                lines_before(row),
                lines_before(below)
            )))
        }
    }
}

/// The most common number of fields, and the greater of two that are as common.
fn usual_fields(rows: &[Row]) -> usize {
    let count = |fields| rows.iter().filter(|row| row.fields == fields).count();
    rows.iter().map(|row| row.fields).max_by_key(|&fields| (count(fields), fields)).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The separator and the header, or the refusal.
    fn header_of(file: &str, skip_lines: Option<u32>) -> String {
        match find(file.as_bytes(), true, &Wishes { separator: None, backslash: false, header: true, skip_lines }) {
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
    fn a_doubt_is_a_refusal_that_an_option_settles() {
        let file = "\nname\nSmith, Al\nJones, Bo\n";
        let refusal =
            "its header could be `name` or `Smith, Al`; pass --csv-skip-lines 1 for the first, or 2 for the second";
        assert_eq!(header_of(file, None), refusal);
        assert_eq!([header_of(file, Some(1)), header_of(file, Some(2))], [", name", ", Smith, Al"]);
        assert!(header_of("item;price, EUR\nnut;1,5\n", None).contains("--csv-separator"));
    }
}
