//! The worker: runs task attempts as child processes, and stores and serves their map outputs. The leader decides what
//! runs where.
//!
//! `worker` takes the leader's commands. Each attempt (`attempt`) localises the job's shipped files (`job_files`),
//! fetches its input if it is a reduce (`shuffle`), and starts a task process (`process`, `confinement`), which reads
//! and writes the job's data through the worker (`storage`). A map's output stays on this machine's `disks`
//! (`map_outputs`).
//! A process that offers to is kept for the job's later runs (`warm_processes`). One that allocates or forks
//! without end is killed (`limits`).
//!
//! This crate is internal to Chunkmill, and its API may change with any release.

mod attempt;
mod attempt_control;
mod config;
pub mod confinement;
mod context;
mod disk_reserve;
pub mod disks;
pub mod gpus;
pub mod job_files;
mod job_space;
pub mod limits;
pub mod load;
pub mod map_outputs;
pub mod outside;
pub mod process;
mod process_folder;
pub mod scratch;
pub mod shuffle;
mod state;
pub mod storage;
mod syscall;
mod warm_processes;
mod worker;

pub use self::config::WorkerConfig;
pub use self::job_space::JobSpace;
pub use self::worker::Worker;
