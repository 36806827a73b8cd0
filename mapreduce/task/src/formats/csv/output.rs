//! Writes each key and value as one CSV row.

use crate::error::Result;
use crate::formats::output_format::{OutputFormat, OutputLayout};
use crate::value::render;

pub struct CsvOutput;

impl OutputFormat for CsvOutput {
    fn layout(&self) -> OutputLayout {
        OutputLayout::Lines
    }

    fn write_pair(&mut self, pair: &[u8], out: &mut Vec<u8>) -> Result {
        render::csv(pair, out).map(|()| out.push(b'\n'))
    }
}
