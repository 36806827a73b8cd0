//! Whole-cluster tests, simulation and benchmarks of Chunkmill.
