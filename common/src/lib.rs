//! Identities, RPC over QUIC, durable files and the replicated log under Chunkmill.
//!
//! This crate knows nothing of files or jobs. It is public only so that Chunkmill's other crates can use it, and makes
//! no promise of stability.
#![doc(hidden)]

pub mod durable;
pub mod identity;
pub mod lock;
pub mod replicated;
pub mod rpc;
pub mod testing;
mod vital;

pub use chunkmill_state::codec;
pub use vital::vital;

/// A number from the system's secure generator, for ids that no two processes may share.
pub fn random() -> u64 {
    let mut bytes = [0; 8];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    u64::from_le_bytes(bytes)
}
