//! What all formats share whose records follow one another in a stream of bytes.
//!
//! Such a format implements [`StreamFormat`], which says little more than where a record ends. [`StreamInput`] makes
//! an [`InputFormat`](super::InputFormat) of it, and takes care of compression, archives, encodings, byte-order marks
//! and the edges of splits.

mod format;
pub(super) mod frame;
mod input;
mod open_file;
mod parser;
mod settings;
mod split_reader;
mod window;

pub use format::{FileContent, FileStart, StreamFormat};
pub use frame::Frame;
pub use input::StreamInput;
pub use parser::{FileParser, RecordParser};
pub use window::Window;
