//! Write MapReduce jobs for Chunkmill in Rust.

#[doc(hidden)]
pub mod protocol;
