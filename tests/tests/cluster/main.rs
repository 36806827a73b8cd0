//! Tests of the real programs on real clusters, with a module for each topic. One binary keeps linking quick.

mod local_cluster;
