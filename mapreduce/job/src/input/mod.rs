//! From the pieces of files that a task is given to blocks of records.

mod archive;
mod bundle;
mod content;
mod csv;
mod encoding;
mod file;
mod framing;
mod json;
mod piece;
mod reader;
mod record;
mod scan;
mod source;
mod stored;
mod unpack;
mod window;

pub use archive::{Seekable, Unending};
pub use csv::Dialect;
pub(crate) use framing::Framing;
pub use piece::read_csv_table;
pub use reader::{Frame, Reader};
pub use record::{Block, Record};
pub(crate) use scan::scan;
pub use source::{LocalFile, Source};
pub use stored::seek_target;
pub use unpack::Unpacked;
pub(crate) use window::Window;
