//! The job behind `mapreduce run --each-file`: a shell command that runs once for each input file, and writes that
//! file's result.

mod job;
mod paths;
mod template;

pub use job::configure_each_file;
pub(crate) use job::new_job;
