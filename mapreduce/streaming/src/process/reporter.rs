//! Picks counters and statuses out of a script's standard error.

use std::num::IntErrorKind::{NegOverflow, PosOverflow};

pub const DEFAULT_PREFIX: &str = "reporter:";

/// A longer line is plain text.
const MAX_REPORT_BYTES: usize = 16 << 10;
const LAST_WORDS_BYTES: usize = 4 << 10;

#[derive(Debug, PartialEq, Eq)]
pub enum Report<'a> {
    Counter {
        group: &'a str,
        name: &'a str,
        amount: i64,
    },
    /// A counter's amount that does not fit in 64 bits.
    Overflow {
        group: &'a str,
        name: &'a str,
    },
    Status(&'a str),
    /// Anything else, malformed reports included.
    Text(&'a [u8]),
}

pub struct Reporter {
    prefix: Option<String>,
    /// The start of a line that may yet be a report. Other text is passed on at once, in case the script then hangs.
    held: Vec<u8>,
    in_text: bool,
    /// A report has just ended with CR, so an LF that follows is part of it and is not plain text.
    after_report_and_cr: bool,
    /// The tail of the plain text, of which `shown` bytes have been passed on.
    text: Vec<u8>,
    shown: usize,
}

impl Reporter {
    pub fn new(prefix: Option<&str>) -> Self {
        let prefix = prefix.map(str::to_owned);
        Self { prefix, held: Vec::new(), in_text: false, after_report_and_cr: false, text: Vec::new(), shown: 0 }
    }

    pub fn accept(&mut self, bytes: &[u8], mut deliver: impl FnMut(Report)) {
        for piece in bytes.split_inclusive(is_line_end) {
            if std::mem::take(&mut self.after_report_and_cr) && piece == b"\n" {
                continue;
            }
            let ends_line = piece.last().is_some_and(is_line_end);
            self.held.extend_from_slice(piece);
            if self.in_text || !self.may_be_report() {
                self.text.append(&mut self.held);
                self.in_text = !ends_line;
            } else if ends_line {
                self.end_line(&mut deliver);
            }
        }
        self.show_text(deliver);
    }

    /// Returns the tail of the plain text, for an error message.
    pub fn finish(&mut self, mut deliver: impl FnMut(Report)) -> String {
        self.end_line(&mut deliver);
        self.show_text(deliver);
        String::from_utf8_lossy(&self.text).into_owned()
    }

    fn may_be_report(&self) -> bool {
        let agrees = |prefix: &String| prefix.bytes().zip(&self.held).all(|(a, &b)| a == b);
        self.held.len() <= MAX_REPORT_BYTES && self.prefix.as_ref().is_some_and(agrees)
    }

    fn end_line(&mut self, deliver: &mut impl FnMut(Report)) {
        let line = String::from_utf8_lossy(&self.held);
        match self.prefix.as_deref().and_then(|prefix| parse(line.strip_prefix(prefix)?)) {
            Some(report) => {
                deliver(report);
                self.after_report_and_cr = self.held.ends_with(b"\r");
                self.held.clear();
            }
            None => self.text.append(&mut self.held),
        }
    }

    fn show_text(&mut self, mut deliver: impl FnMut(Report)) {
        if self.text.len() > self.shown {
            deliver(Report::Text(&self.text[self.shown..]));
            self.text.drain(..self.text.len().saturating_sub(LAST_WORDS_BYTES));
            self.shown = self.text.len();
        }
    }
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

fn parse(line: &str) -> Option<Report<'_>> {
    if let Some(status) = line.strip_prefix("status:") {
        return Some(Report::Status(status.trim_ascii()));
    }
    let mut fields = line.strip_prefix("counter:")?.trim_ascii().splitn(3, ',');
    let (group, name) = (fields.next()?, fields.next()?);
    match fields.next()?.parse() {
        Ok(amount) => Some(Report::Counter { group, name, amount }),
        Err(error) => matches!(error.kind(), PosOverflow | NegOverflow).then_some(Report::Overflow { group, name }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sort_out(prefix: Option<&str>, stderr: &str, read_bytes: usize) -> (Vec<String>, String) {
        let (mut reporter, mut reports, mut log) = (Reporter::new(prefix), Vec::new(), Vec::new());
        let mut deliver = |report: Report| match report {
            Report::Counter { group, name, amount } => reports.push(format!("{group}/{name}={amount}")),
            Report::Overflow { name, .. } => reports.push(format!("{name} overflows")),
            Report::Status(text) => reports.push(text.to_owned()),
            Report::Text(bytes) => log.extend_from_slice(bytes),
        };
        stderr.as_bytes().chunks(read_bytes).for_each(|read| reporter.accept(read, &mut deliver));
        let stderr_tail = reporter.finish(&mut deliver);
        assert!(log.ends_with(stderr_tail.as_bytes()));
        (reports, String::from_utf8(log).unwrap())
    }

    #[test]
    fn reports_leave_the_log_however_the_bytes_arrive() {
        let stderr = "rep\nreporter:counter:g,n,-2\r\n50%\rreporter:status:half way\nx reporter:counter:g,n,1\n\
                      reporter:counter:two words,n,+3";
        for read_bytes in 1..=stderr.len() {
            let (reports, log) = sort_out(Some(DEFAULT_PREFIX), stderr, read_bytes);
            assert_eq!(reports, ["g/n=-2", "half way", "two words/n=3"]);
            assert_eq!(log, "rep\n50%\rx reporter:counter:g,n,1\n");
        }
    }

    #[test]
    fn malformed_reports_stay_in_the_log() {
        let long = format!("status:{}", "x".repeat(MAX_REPORT_BYTES));
        for line in ["counter:g,n", "counter:g,n, 1", "counter:g,n,1.5", "counter:g,n,m,1", "other:x", &long] {
            let stderr = format!("reporter:{line}\n");
            assert_eq!(sort_out(Some(DEFAULT_PREFIX), &stderr, 100), (vec![], stderr));
        }
    }

    #[test]
    fn the_prefix_can_be_changed_or_taken_away() {
        let stderr = "@counter:g,n,1\nreporter:counter:g,n,2\n";
        assert_eq!(sort_out(Some("@"), stderr, 100).0, ["g/n=1"]);
        assert_eq!(sort_out(None, stderr, 100), (vec![], stderr.to_owned()));
    }
}
