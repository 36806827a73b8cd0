//! The formats in which jobs read and write files.
//!
//! An [`InputFormat`] plans the splits of a file, and opens one as a [`RecordReader`]. An [`OutputFormat`] encodes
//! the records of a part file. Formats know nothing of tasks, workers or storage: they read an
//! [`InputFile`](crate::file::InputFile), which has a size and can be read at any offset.
//!
//! | file | holds |
//! |---|---|
//! | `format.rs`, `registry.rs` | the [`Format`] enum, and for each variant its name and its implementations |
//! | `input_format.rs`, `output_format.rs` | the traits |
//! | `options.rs` | the options of reading, and which of them go together |
//! | `text.rs`, `jsonl.rs`, `csv/`, `kv.rs`, `whole_file.rs` | the built-in formats |
//! | `custom.rs` | a job's own [`Reader`] and [`Writer`], as formats |
//! | `stream/` | what all formats share whose records follow one another in a stream of bytes |
//!
//! Parquet is in the crate `chunkmill-parquet`, which hands the engine a [`ParquetSupport`].
//!
//! # Adding an input format
//!
//! Nothing outside this folder changes. The command line takes its names from [`FORMATS`], and the master learns
//! from a job's description whether files are split anywhere, by a plan task or not at all.
//!
//! 1. Add a variant at the end of [`Format`], in `format.rs`.
//! 2. Write the format in a file of its own, and declare that module below. If its records follow one another,
//!    implement [`StreamFormat`](stream::StreamFormat), and you get compression, archives, splitting and plan tasks
//!    for free. A format with an index or a footer implements [`InputFormat`] itself.
//! 3. Add its entry at the end of [`FORMATS`], in `registry.rs`.
//!
//! For example, records of 80 bytes each:
//!
//! ```
//! use chunkmill_task::error::Result;
//! use chunkmill_task::formats::Frame;
//! use chunkmill_task::formats::stream::{FileParser, FileStart, RecordParser, StreamFormat};
//!
//! struct Cards;
//!
//! impl StreamFormat for Cards {
//!     fn open_file(&self, _: FileStart) -> Result<FileParser> {
//!         Ok(FileParser::new(Cards))
//!     }
//! }
//!
//! impl RecordParser for Cards {
//!     fn frame(&mut self, bytes: &[u8], _at_end: bool) -> Result<Frame> {
//!         Ok(if bytes.len() < 80 { Frame::Incomplete } else { Frame::Record { body: 0..80, length: 80 } })
//!     }
//! }
//! ```
//!
//! Its entry is `FormatEntry { format: Format::Cards, name: "cards", input: |it| stream(Cards, it), output: None }`.

pub mod csv;
mod custom;
mod format;
mod input_format;
mod jsonl;
pub mod kv;
mod options;
mod output_format;
mod registry;
pub mod stream;
mod text;
mod whole_file;

pub(crate) use custom::{CustomInput, CustomOutput};
pub use custom::{Reader, Writer};
pub use format::Format;
pub(crate) use input_format::MemberError;
pub use input_format::{BatchLimit, InputFormat, ReadContext, RecordReader, Splitting};
pub(crate) use jsonl::JsonlOutput;
pub use options::{CsvOptions, CsvTable, InputOptions, ParquetTable, TableOptions};
pub use output_format::{OutputFormat, OutputLayout};
pub use registry::{FORMATS, FormatEntry, InputChoices, ParquetSupport};
pub(crate) use registry::{input_format, output_format};
pub use stream::Frame;
pub(crate) use text::TextOutput;
