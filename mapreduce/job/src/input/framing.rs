//! What a job's input options come to: a reader, and where files may be split.

use std::sync::Arc;

use memchr::memmem;

use super::encoding::Charset;
use super::reader::{Delimited, JsonLines, LineGroups, Lines, Reader, WholeFile};
use crate::kv::KvReader;
use crate::protocol::{Fault, Format, Splitting};
use crate::raw::Plan;

#[derive(Clone)]
pub(crate) struct Framing {
    /// A CSV file gets one of its own in place of this, once its start has been read.
    pub(super) reader: Arc<dyn Reader>,
    pub(super) format: Format,
    pub splitting: Splitting,
    /// Whether files are text, which may open with a byte-order mark.
    pub(super) is_text: bool,
    /// Whether records are typed pairs that the map gets as text.
    pub(super) shows_pairs: bool,
    /// Whether the records are exactly the lines.
    pub(super) is_lines: bool,
    pub(super) delimiter: Option<Vec<u8>>,
    pub(super) encoding: Option<Charset>,
    pub(super) csv_separator: Option<u8>,
    pub(super) needs_csv_separator: bool,
    pub(super) csv_header: bool,
    pub(super) records_per_task: Option<u64>,
}

impl Framing {
    pub fn new(plan: &Plan) -> Result<Self, Fault> {
        check(plan).map_err(|message| Fault::Usage(message.into()))?;
        let (input, format) = (&plan.input, plan.format());
        let lines_per_record = input.lines_per_record.unwrap_or(1);
        let (reader, splitting): (Arc<dyn Reader>, _) = match (&plan.reader, format, &input.delimiter) {
            (Some(reader), ..) => (reader.clone(), Splitting::ByScan),
            (_, Format::Kv, _) => (Arc::new(KvReader), Splitting::ByScan),
            (_, Format::Csv, _) => (Arc::new(Lines), Splitting::ByScan),
            (_, Format::WholeFile, _) => (Arc::new(WholeFile), Splitting::Never),
            (_, _, Some(delimiter)) => {
                // In a run of a delimiter that overlaps itself, only the start of the run tells where each one is.
                let overlaps = (1..delimiter.len()).any(|shift| delimiter.starts_with(&delimiter[shift..]));
                let splitting = if overlaps { Splitting::ByScan } else { Splitting::Anywhere };
                (Arc::new(Delimited(memmem::Finder::new(delimiter).into_owned())), splitting)
            }
            (_, Format::Jsonl, _) => (Arc::new(JsonLines), Splitting::Anywhere),
            _ if lines_per_record > 1 => (Arc::new(LineGroups(lines_per_record)), Splitting::ByScan),
            _ => (Arc::new(Lines), Splitting::Anywhere),
        };
        let built_in = plan.reader.is_none();
        Ok(Self {
            reader,
            format,
            splitting: match splitting {
                _ if input.encoding.is_some() => Splitting::Never,
                Splitting::Anywhere if input.lines_per_task.is_some() => Splitting::ByScan,
                splitting => splitting,
            },
            is_text: built_in && matches!(format, Format::Text | Format::Csv | Format::Jsonl),
            shows_pairs: format == Format::Kv && plan.kv_as_text,
            is_lines: built_in && format == Format::Text && input.delimiter.is_none() && lines_per_record == 1,
            delimiter: input.delimiter.clone(),
            encoding: input.encoding.as_deref().map(Charset::named).transpose()?,
            csv_separator: input.csv_separator,
            needs_csv_separator: plan.needs_csv_separator,
            csv_header: input.csv_header,
            records_per_task: input.lines_per_task.map(|lines| lines.div_ceil(lines_per_record.into())),
        })
    }

    /// The length of what ends a record, where a reader that starts anywhere must look back for it.
    pub(super) fn look_back(&self) -> usize {
        self.delimiter.as_ref().map_or(1, Vec::len)
    }
}

/// Refuses options that would have no effect, or no meaning together.
fn check(plan: &Plan) -> Result<(), &'static str> {
    let (input, format) = (&plan.input, plan.format());
    let (delimited, grouped) = (input.delimiter.is_some(), input.lines_per_record.is_some());
    let refusals = [
        (
            plan.reader.is_some() && (input.format.is_some() || delimited || grouped),
            "this job has a reader of its own, so it takes no format, delimiter or lines per record",
        ),
        (input.delimiter.as_ref().is_some_and(Vec::is_empty), "the delimiter is empty"),
        (delimited && !matches!(format, Format::Text | Format::Jsonl), "a delimiter needs --format text or jsonl"),
        (grouped && (delimited || format != Format::Text), "lines per record need --format text and no delimiter"),
        (input.lines_per_record == Some(0) || input.lines_per_task == Some(0), "a number of lines must be at least 1"),
        (
            input.lines_per_task.is_some() && (input.encoding.is_some() || format == Format::WholeFile),
            "lines per task cannot be combined with --encoding or --format whole-file, whose files are never split",
        ),
        (format != Format::Csv && (input.csv_header || input.csv_separator.is_some()), "CSV options need --format csv"),
        (matches!(input.csv_separator, Some(b'"' | b'\n' | b'\r')), "a quote or a line end cannot separate CSV fields"),
        (format == Format::Kv && input.encoding.is_some(), "kv files are not text, so --encoding does not apply"),
    ];
    refusals.into_iter().find(|(applies, _)| *applies).map_or(Ok(()), |(_, message)| Err(message))
}
