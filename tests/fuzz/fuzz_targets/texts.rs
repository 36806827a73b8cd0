//! Fuzzes what people type, and what S3 clients send.

#![cfg_attr(fuzzing, no_main)]

chunkmill_fuzz_targets::target!(texts);
