//! Forms, joins, recovers and diagnoses clusters, and runs a local cluster on this machine.
//!
//! Each operation takes plain options and returns its result. What the operator should hear along the way is passed to
//! a callback, as a [`Notice`]. An error is a message for the operator that names the cause and the remedy.
//!
//! This crate is internal to Chunkmill, and its API may change with any release.

pub mod doctor;
pub mod init;
pub mod join;
pub mod local;
pub mod member_folder;
mod naming;
mod network;
mod notice;
mod readiness;
pub mod recovery;

pub use network::DaemonAddresses;
pub use notice::{Notice, Notify};
