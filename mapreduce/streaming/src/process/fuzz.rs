//! The fuzz target for parsing a script's standard error.

use super::reporter::{DEFAULT_PREFIX, Report, Reporter};

fn heard(printed: &[u8], piece_bytes: usize) -> (Vec<String>, Vec<u8>) {
    let (mut reporter, mut reports, mut text) = (Reporter::new(Some(DEFAULT_PREFIX)), Vec::new(), Vec::new());
    let mut hear = |report: Report| match report {
        Report::Text(bytes) => text.extend(bytes),
        report => reports.push(format!("{report:?}")),
    };
    printed.chunks(piece_bytes).for_each(|piece| reporter.accept(piece, &mut hear));
    reporter.finish(&mut hear);
    (reports, text)
}

/// Returns whether `printed` holds any reports, and checks that they do not depend on the sizes of the pipe's reads.
pub fn standard_error(printed: &[u8]) -> bool {
    let whole = heard(printed, usize::MAX);
    assert_eq!(heard(printed, 3), whole);
    !whole.0.is_empty()
}
