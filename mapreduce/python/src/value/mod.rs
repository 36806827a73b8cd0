//! Python's values in a binary form, which Rust can read, compare and write without making objects.
//!
//! An element has this *packed* form in a shuffle and in intermediate files. It is a tag and then the value's bytes. A
//! container has its length in bytes and then its items. A value of any other type is pickled.

pub mod decimal;
pub mod isolation;
pub mod json;
pub mod key;
pub mod objects;
mod packed;
mod scalars;

pub use packed::{Container, Items, Value};
pub use scalars::{pack_scalar, to_scalar};
