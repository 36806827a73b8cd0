//! Write MapReduce jobs for Chunkmill in Rust.
