//! What clients and nodes say to the master. The encoding does not describe itself: change these types only by
//! adding variants at the end, or by raising a protocol's version.
//!
//! This crate is internal to Chunkmill, and its API may change with any release.

mod admission;
mod client;
mod lengths;
mod metadata_copy;
mod node;
pub mod origins;
pub mod pattern;
pub mod replica;
mod reporter;
mod rewrites;
pub mod scheme;
pub mod status;
pub mod ticket;
pub mod transfer;
mod upkeep;

pub use admission::*;
pub use client::*;
pub use lengths::TooLong;
pub use metadata_copy::*;
pub use node::*;
pub use reporter::Reporter;
pub use rewrites::*;
pub use upkeep::*;
