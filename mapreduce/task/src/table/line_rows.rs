//! Makes rows of the lines that a job prints. They are either all JSON objects or all fields with TABs between them.

use super::error::abridged;
use super::inference::Cells;
use super::json::{self, ObjectWriter};
use crate::error::Result;

pub(crate) struct LineRows {
    /// The names for TAB-separated fields, if a schema gives them.
    names: Vec<String>,
    /// Whether the lines are JSON. The first decides.
    are_objects: Option<bool>,
}

impl LineRows {
    pub fn new(names: Vec<String>) -> Self {
        Self { names, are_objects: None }
    }

    /// Appends the line's row, which may still be bad JSON. `None` for a blank line among objects.
    pub fn write(&mut self, line: &[u8], row: &mut Vec<u8>) -> Result<Option<Cells>> {
        let after_brace = line.trim_ascii_start().strip_prefix(b"{").map(<[u8]>::trim_ascii_start);
        let opens_object = matches!(after_brace, Some([b'"', ..] | [b'}']));
        if *self.are_objects.get_or_insert(opens_object) {
            row.extend_from_slice(line);
            return Ok((!line.trim_ascii().is_empty()).then_some(Cells::Typed));
        }
        let text = str::from_utf8(line).map_err(|cause| format!("a line of the output is not UTF-8 ({cause})"))?;
        if opens_object && json::validate(line).is_ok() {
            let problem = "is a JSON object, but earlier lines are not; print only objects, and messages to stderr";
            return Err(format!("the line `{}` {problem}", abridged(text)).into());
        }
        let mut object = ObjectWriter::new(row);
        for (index, field) in text.split('\t').enumerate() {
            let out = match self.names.get(index) {
                Some(name) => object.member(name),
                None => object.member(&format!("column{}", index + 1)),
            };
            if field.is_empty() { out.extend_from_slice(b"null") } else { json::push_string(field, out) }
        }
        object.end();
        Ok(Some(Cells::Text))
    }
}
