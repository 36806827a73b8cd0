//! Jobs and `dfs sync` on S3 and shared folders. tests/s3/seaweedfs.sh tries a server that others wrote.

mod access;
mod faults;
mod folders;
mod https;
mod jobs;
mod proxy;
pub mod store;
mod sync;
