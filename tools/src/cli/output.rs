//! Results on standard output and messages on standard error. Unlike `println!`, nothing here panics.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use serde::Serialize;

use super::Stop;

/// Buffered standard output, on which a closed pipe is [`Stop::ClosedPipe`]. Flush it to hear of errors.
pub struct Stdout(BufWriter<io::Stdout>);

impl Default for Stdout {
    fn default() -> Self {
        Self(BufWriter::with_capacity(64 << 10, io::stdout()))
    }
}

impl Stdout {
    /// Prints the text and a line end at once.
    pub fn line(text: impl Display) -> io::Result<()> {
        let mut out = Self::default();
        writeln!(out, "{text}")?;
        out.flush()
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).map_err(explain)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush().map_err(explain)
    }
}

fn explain(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => io::Error::other(Stop::ClosedPipe),
        kind => io::Error::new(kind, format!("cannot write to standard output: {error}")),
    }
}

pub fn print_json(document: &impl Serialize) -> anyhow::Result<()> {
    Ok(Stdout::line(serde_json::to_string_pretty(document)?)?)
}

/// Prints a line on standard error.
pub fn note(message: impl Display) {
    // There is nowhere left to report that standard error failed.
    let _ = io::stderr().write_all(format!("{message}\n").as_bytes());
}

/// Makes a user's text safe to print on one line: control characters are escaped, and what is past `most_chars` is cut.
pub fn printable(text: &str, most_chars: usize) -> String {
    let mut line = String::new();
    for (index, letter) in text.chars().enumerate() {
        match letter {
            _ if index == most_chars => return line + "...",
            _ if letter.is_control() => line.extend(letter.escape_default()),
            _ => line.push(letter),
        }
    }
    line
}

/// Lays rows out in columns, with no final line end. `alignment` has a `<` or a `>` for each column.
///
/// A very long cell is shown whole, but sticks out rather than widen all rows.
pub fn table<const N: usize>(alignment: &[u8; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    const WIDEST_COLUMN: usize = 200;
    let rows: Vec<_> = rows.into_iter().collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).filter(|&width| width <= WIDEST_COLUMN).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| match alignment[column] {
            b'>' => format!("{cell:>width$}"),
            _ if column + 1 == N => cell.clone(),
            _ => format!("{cell:width$}"),
        });
        cells.collect::<Vec<_>>().join("  ")
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_of_any_length_leaves_the_other_rows_as_they_were() {
        let long = "x".repeat(70_000);
        let rows = [["a", "1", "."], [&long, &long, "."], ["ccc", "22", "."]].map(|row| row.map(String::from));
        assert_eq!(table(b"<><", rows), format!("a     1  .\n{long}  {long}  .\nccc  22  ."));
    }

    #[test]
    fn a_text_cannot_start_a_line_or_steer_the_terminal() {
        assert_eq!(printable("é\n\x1b[2J", 6), "é\\n\\u{1b}[2J");
        assert_eq!(printable("ééé", 2), "éé...");
    }
}
