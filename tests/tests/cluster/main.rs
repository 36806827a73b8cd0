//! Tests of the real programs on real clusters, with a module for each topic. One binary keeps linking quick.

mod bad_input;
mod chaos;
mod demo;
mod files;
mod healing;
mod local_cluster;
mod masters;
mod network;
mod syncs;
mod transfers;
