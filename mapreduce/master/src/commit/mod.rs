//! Decides how the files of a job's committed attempts become its output folder.

mod publication;

pub use publication::plan_publication;
