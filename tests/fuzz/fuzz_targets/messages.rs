//! Fuzzes what members and tasks send, and what masters log.

#![cfg_attr(fuzzing, no_main)]

chunkmill_fuzz_targets::target!(messages);
