//! The `grep` job: writes the lines that match `pattern`, in the order of the input.

use chunkmill_job::{Block, Emitter, Job, Record, Result, Setup};
use memchr::{memchr, memrchr};
use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::hir::{Class, Hir, HirKind};

const REPLACEMENT: char = char::REPLACEMENT_CHARACTER;

pub struct Grep {
    regex: Regex,
    /// Whether a match in a line is also a match in a block that holds it, which `\A` and `\z` rule out.
    searches_blocks: bool,
    /// Whether the pattern has a part such as `.` or `[^,]`, which must match a byte that is not UTF-8 too.
    has_wildcard: bool,
}

impl Job for Grep {
    type Key<'a> = ();
    type Value = Vec<u8>;

    fn new(setup: &mut Setup<Self>) -> Result<Self> {
        setup.kv_as_text().default_reducers(0).partition_in_input_order().reuse_process();
        let pattern: String = setup.required("pattern")?;
        let regex = RegexBuilder::new(&pattern).multi_line(true).build();
        let regex = regex.map_err(|cause| format!("bad parameter pattern: {cause}"))?;
        let syntax = regex_syntax::ParserBuilder::new().multi_line(true).utf8(false).build().parse(&pattern)?;
        let searches_blocks = !syntax.properties().look_set().contains_anchor_haystack();
        Ok(Self { regex, searches_blocks, has_wildcard: has_wildcard(&syntax) })
    }

    fn map(&mut self, line: Record, out: &mut Emitter<Self>) -> Result {
        self.filter(&line, out);
        Ok(())
    }

    fn map_block(&mut self, lines: Block, out: &mut Emitter<Self>) -> Result {
        if !self.searches_blocks || self.needs_replacement(&lines) {
            return lines.records().try_for_each(|line| self.map(line, out));
        }
        let text = lines.strip_suffix(b"\n").unwrap_or(&lines);
        let mut from = 0;
        while from <= text.len()
            && let Some(found) = self.regex.find_at(text, from)
        {
            let start = memrchr(b'\n', &text[..found.start()]).map_or(0, |index| index + 1);
            let end = memchr(b'\n', &text[found.end()..]).map_or(text.len(), |index| found.end() + index);
            if memchr(b'\n', found.as_bytes()).is_none() {
                out.emit((), &text[start..end]);
            } else {
                // A match across lines says nothing about any one of them.
                text[start..end].split(|&byte| byte == b'\n').for_each(|line| self.filter(line, out));
            }
            from = end + 1;
        }
        Ok(())
    }
}

impl Grep {
    fn filter(&self, line: &[u8], out: &mut Emitter<Self>) {
        if self.regex.is_match(line) || (self.needs_replacement(line) && self.regex.is_match(&with_replacement(line))) {
            out.emit((), line);
        }
    }

    fn needs_replacement(&self, text: &[u8]) -> bool {
        self.has_wildcard && str::from_utf8(text).is_err()
    }
}

fn has_wildcard(pattern: &Hir) -> bool {
    match pattern.kind() {
        HirKind::Class(Class::Unicode(class)) => {
            class.iter().any(|range| (range.start()..=range.end()).contains(&REPLACEMENT))
        }
        other => other.subs().iter().any(has_wildcard),
    }
}

/// The line with one character in place of each byte that is not UTF-8.
fn with_replacement(line: &[u8]) -> Vec<u8> {
    let mut text = String::with_capacity(2 * line.len());
    for chunk in line.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| REPLACEMENT));
    }
    text.into_bytes()
}
