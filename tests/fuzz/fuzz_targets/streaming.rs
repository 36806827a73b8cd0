//! Fuzzes Hadoop Streaming's arguments and settings, and what scripts print.

#![cfg_attr(fuzzing, no_main)]

chunkmill_fuzz_targets::target!(streaming);
