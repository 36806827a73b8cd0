//! Fuzzes Parquet's footers and pages.

#![cfg_attr(fuzzing, no_main)]

chunkmill_fuzz_targets::target!(parquet_files);
