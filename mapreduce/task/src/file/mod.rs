//! The bytes of input files, before any format cuts them into records: random access, compression, archives and
//! character sets.

pub(crate) mod archive;
pub(crate) mod charset;
pub(crate) mod content;
mod random_access;
mod unpack;

pub use content::{KV_MAGIC, is_parquet};
pub use random_access::{InputFile, RandomAccess, SequentialReader};
pub use unpack::{Stream, Unpacked};
