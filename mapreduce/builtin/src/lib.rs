//! The built-in jobs, such as `wordcount` and `sort`. They use only the API that any user's job has.
//!
//! This crate is internal to Chunkmill, and its API may change with any release.

mod distinct;
mod grep;
mod index;
mod sort;
#[cfg(test)]
mod tests;
mod top;
mod wordcount;

use chunkmill_task::job_registry::JobRegistry;

/// The jobs that run without `--program`.
pub fn program() -> JobRegistry {
    let jobs = chunkmill_streaming::register(JobRegistry::new())
        .job::<wordcount::WordCount>("wordcount")
        .job::<top::Top>("top")
        .job::<sort::Sort>("sort")
        .job::<grep::Grep>("grep")
        .job::<distinct::Distinct>("distinct")
        .job::<index::Index>("index");
    chunkmill_parquet::internal::register(jobs)
}
