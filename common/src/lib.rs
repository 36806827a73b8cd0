//! Identities, RPC over QUIC and durable files. Nothing here knows of chunks or jobs.
//!
//! This crate is internal to Chunkmill, and its API may change with any release.

pub mod durable;
mod exit_on_panic;
pub mod identity;
pub mod io_error;
pub mod lock;
pub mod rpc;
pub mod shell;
pub mod task;
pub mod testing;
pub mod units;

pub use chunkmill_state::codec;
pub use exit_on_panic::exit_on_panic;

/// A number from the system's secure generator, for ids that no two processes may share.
pub fn random() -> u64 {
    let mut bytes = [0; 8];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    u64::from_le_bytes(bytes)
}
