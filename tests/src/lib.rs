//! Whole-cluster tests, simulation and benchmarks of Chunkmill.

pub mod master_state;
pub mod simulation;
