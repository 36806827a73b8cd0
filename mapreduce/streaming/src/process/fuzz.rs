//! A script's standard error, whatever it holds.

use chunkmill_fuzz::Fuzz;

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

#[test]
fn reports_do_not_depend_on_how_the_pipe_cuts_them() {
    let sample = "reporter:counter:group,näme,-12\r\nplain\rreporter:status: half way\nreporter:counter:a,b,1";
    Fuzz::cases(500).bytes(&[sample], |printed| {
        let whole = heard(printed, usize::MAX);
        assert_eq!(heard(printed, 3), whole);
        !whole.0.is_empty()
    });
}
