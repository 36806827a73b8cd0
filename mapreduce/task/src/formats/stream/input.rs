//! Plans and opens the splits of any [`StreamFormat`].

use std::ops::Range;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use super::format::{FileContent, StreamFormat};
use super::parser::SplitSize;
use super::settings::StreamSettings;
use super::split_reader::SplitReader;
use crate::error::{OptionsError, Result};
use crate::file::InputFile;
use crate::file::charset::Charset;
use crate::formats::input_format::{InputFormat, ReadContext, RecordReader, Splitting};
use crate::formats::options::InputOptions;

/// A [`StreamFormat`] as an [`InputFormat`].
pub struct StreamInput {
    settings: Arc<StreamSettings>,
    /// If it is set, splits are cut by this and not by their size.
    records_per_split: Option<u64>,
}

impl StreamInput {
    /// Applies the options that every such format takes: the encoding and the number of lines for a task.
    pub fn new(format: Arc<dyn StreamFormat>, options: &InputOptions) -> Result<Self, OptionsError> {
        let encoding = options.encoding.as_deref().map(Charset::named).transpose()?;
        let splitting = match format.splitting() {
            _ if encoding.is_some() => Splitting::Never,
            Splitting::Anywhere if options.lines_per_task.is_some() => Splitting::ByScan,
            splitting => splitting,
        };
        let lines_per_record = options.lines_per_record.unwrap_or(1).into();
        Ok(Self {
            settings: Arc::new(StreamSettings { format, splitting, encoding, spare_buffers: Mutex::default() }),
            records_per_split: options.lines_per_task.map(|lines| lines.div_ceil(lines_per_record)),
        })
    }

    pub(in crate::formats) fn open_whole(&self, file: &InputFile, context: Rc<dyn ReadContext>) -> Result<SplitReader> {
        SplitReader::open(&self.settings, file, 0..file.size(), context)
    }
}

impl InputFormat for StreamInput {
    fn splitting(&self) -> Splitting {
        self.settings.splitting
    }

    fn is_splittable(&self, file: &InputFile) -> Result<bool> {
        Ok(self.settings.is_splittable(file.head()?))
    }

    fn plan_splits(&self, file: &InputFile, split_bytes: u64, context: Rc<dyn ReadContext>) -> Result<Vec<u64>> {
        let size = self.records_per_split.map_or(SplitSize::Bytes(split_bytes.max(1)), SplitSize::Records);
        self.open_whole(file, context)?.find_cuts(size)
    }

    fn open_split(
        &self,
        file: &InputFile,
        split: Range<u64>,
        context: Rc<dyn ReadContext>,
    ) -> Result<Box<dyn RecordReader>> {
        Ok(Box::new(SplitReader::open(&self.settings, file, split, context)?))
    }

    fn records_are_lines(&self) -> bool {
        self.settings.format.records_are_lines()
    }

    fn records_are_files(&self) -> bool {
        self.settings.format.content() == FileContent::OneRecord
    }
}
