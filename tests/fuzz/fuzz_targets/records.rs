//! Fuzzes the files that jobs read, and keys and values.

#![cfg_attr(fuzzing, no_main)]

chunkmill_fuzz_targets::target!(records);
