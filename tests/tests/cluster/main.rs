//! Tests of the real programs on real clusters, with a module for each topic. One binary keeps linking quick.

mod bad_input;
mod built_in_jobs;
mod chaos;
mod confinement;
mod demo;
mod examples;
mod files;
mod hadoop;
mod healing;
mod incremental;
mod job_control;
mod job_failures;
mod job_faults;
mod job_formats;
mod job_refusals;
mod local_cluster;
mod manual;
mod masters;
mod network;
mod pipelines;
mod plan_tasks;
mod scripts;
mod site;
mod streaming;
mod syncs;
mod transfers;
