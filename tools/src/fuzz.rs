//! The programs' own parsers, for the fuzzers. Each entry says whether it accepts its input, and does no I/O.

pub use chunkmill_s3::fuzz::request as s3_request;

pub use crate::hadoop::fuzz_shell as hadoop_shell;
pub use crate::mapreduce::pipeline::fuzz::pipeline;
