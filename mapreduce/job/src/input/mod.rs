//! From the pieces of files that a task is given to blocks of records.

mod bundle;
mod framing;
mod piece;
mod reader;
mod record;
mod scan;
mod source;
mod stored;
mod window;

pub(crate) use framing::Framing;
pub use reader::{Frame, Reader};
pub use record::{Block, Record};
pub(crate) use scan::scan;
pub use source::{LocalFile, Source};
pub(crate) use window::Window;
