//! Whole clusters in one process: real masters, nodes and clients over QUIC on the loopback interface.

mod caching;
mod commands;
mod data;
mod faults;
mod floods;
mod grants;
mod harness;
mod masters;
mod metadata_copies;
mod packs;
mod process;
mod repair;
mod roles;
