//! The decoders that can be reached from outside their crates.

mod messages;
mod records;
mod texts;
