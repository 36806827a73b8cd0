//! Tells the header of a CSV file from the titles and comments above it.

use std::ops::Range;

/// What programs write for a number that is missing.
const MISSING: [&[u8]; 7] = [b"na", b"n/a", b"nan", b"null", b"none", b"inf", b"-"];

/// What matters of one of a file's first rows.
pub struct SampledRow {
    pub body: Range<usize>,
    /// Where the next line starts.
    pub end: usize,
    pub fields: usize,
    /// How many fields hold anything.
    filled: usize,
    /// Whether no field but perhaps the first does, as in a title that a spreadsheet has padded.
    is_lone: bool,
    /// Whether a field is a number or a date, which names seldom are.
    has_number: bool,
    has_space: bool,
    /// Whether it starts with `#` and a space.
    is_remark: bool,
}

impl SampledRow {
    pub fn new(body: Range<usize>, end: usize, text: &[u8], fields: &[Vec<u8>]) -> Self {
        let is_number = |field: &Vec<u8>| {
            matches!(field[..], [b'0'..=b'9', ..] | [b'-' | b'.', b'0'..=b'9', ..])
                || MISSING.iter().any(|missing| field.eq_ignore_ascii_case(missing))
        };
        Self {
            body,
            end,
            fields: fields.len(),
            filled: fields.iter().filter(|field| !field.is_empty()).count(),
            is_lone: fields[1..].iter().all(Vec::is_empty),
            has_number: fields.iter().any(is_number),
            has_space: text.contains(&b' '),
            is_remark: text.starts_with(b"# "),
        }
    }
}

/// Either of these rows could be the header.
pub struct Ambiguous(pub usize, pub usize);

/// The index of the header. The first `comments` rows start with `#`, and most rows have `width` fields.
pub fn find(rows: &[SampledRow], comments: usize, width: usize) -> Result<usize, Ambiguous> {
    if width == 1 {
        // In `# of items` above numbers, the remark is the name of the column.
        let remarks = rows.iter().take_while(|row| row.is_remark).count();
        return Ok(remarks.saturating_sub(usize::from(rows.get(remarks).is_none_or(|row| row.has_number))));
    }
    let table = SampledTable { rows, comments, width };
    let Some(full) = rows.iter().position(|row| row.fields == width && !row.is_lone && !row.is_remark) else {
        return Ok(comments);
    };
    match (0..full).find(|&index| !table.is_surely_above(index, full)) {
        Some(doubtful) => table.choose(doubtful, full),
        None => table.unless_titled(full),
    }
}

/// In its methods, `full` is the first row that has the table's width and more than a title in it.
struct SampledTable<'a> {
    rows: &'a [SampledRow],
    comments: usize,
    width: usize,
}

impl SampledTable<'_> {
    /// Whether a blank line or an empty row lies between two rows.
    fn are_apart(&self, upper: usize, lower: usize) -> bool {
        let pairs = self.rows[upper..=lower].windows(2);
        pairs.into_iter().any(|pair| pair[0].end < pair[1].body.start || pair[1].filled == 0)
    }

    /// Whether a row names every column and has numbers right below it.
    fn heads_numbers(&self, index: usize) -> bool {
        let row = &self.rows[index];
        row.filled == self.width && !row.has_number && self.rows.get(index + 1).is_some_and(|next| next.has_number)
    }

    fn is_surely_above(&self, index: usize, full: usize) -> bool {
        let (row, may_be_data) = (&self.rows[index], self.rows[full].has_number);
        let is_comment = index < self.comments && (row.fields != self.width || row.is_lone);
        let is_padding =
            (row.filled == 0 && (index > 0 || !may_be_data)) || (row.is_lone && row.fields > 2 && !may_be_data);
        is_comment || is_padding || ((row.fields < self.width || row.is_lone) && self.are_apart(index, full))
    }

    /// Decides between a row that is not of the table's shape and the first that is.
    fn choose(&self, doubtful: usize, full: usize) -> Result<usize, Ambiguous> {
        let (row, is_adjacent) = (&self.rows[doubtful], doubtful + 1 == full);
        // A title has spaces in it. Lines without spaces are more likely values or, if they have
        // separators, column names.
        let terse: usize = self.rows[doubtful..full].iter().filter(|row| !row.has_space).map(|row| row.filled).sum();
        let is_nearly_as_wide = row.fields + 1 >= self.width && !row.is_lone;
        if self.heads_numbers(full) && (terse <= 1 || self.are_apart(doubtful, full)) {
            Ok(full)
        } else if !row.has_number
            && is_nearly_as_wide
            && (row.fields > self.width || (is_adjacent && self.rows[full].has_number))
        {
            Ok(doubtful)
        } else {
            Err(Ambiguous(doubtful, full))
        }
    }

    /// A title with a comma in it can have the table's width, and then a row below looks more like the header.
    fn unless_titled(&self, full: usize) -> Result<usize, Ambiguous> {
        let has_number = self.rows[full].has_number;
        let starts_table = |index: usize| {
            let is_apart = self.are_apart(index - 1, index) || self.rows[index - 1].filled == 0;
            self.heads_numbers(index)
                && !self.are_apart(index, index + 1)
                && (is_apart || (has_number && index == full + 1))
        };
        match (full + 1..self.rows.len()).take(4).find(|&index| starts_table(index)) {
            None => Ok(full),
            Some(lower)
                if has_number
                    && self.are_apart(full, lower)
                    && self.rows[full + 1..lower].iter().all(|row| row.filled == 0) =>
            {
                Ok(lower)
            }
            Some(lower) => Err(Ambiguous(full, lower)),
        }
    }
}
