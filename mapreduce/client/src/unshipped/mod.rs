//! Finds the files that a job uses without shipping them. Earlier results can be reused only while those are unchanged.
//!
//! Under `--local` their content is hashed. On a cluster they are on the nodes' own disks, which no client can see, so
//! a job that names one reuses nothing.

mod names;
mod scan;
#[cfg(test)]
mod tests;

use std::fs::Metadata;
use std::io;
use std::path::Path;

use chunkmill_mapreduce_protocol::spec::UnshippedFiles;

use self::names::{PathCandidate, names};
use self::scan::DependencyScan;
pub(crate) use self::scan::{MAX_SCRIPT_BYTES, may_be_script};
use crate::job::Job;

/// Hashes the content of a local file.
pub(super) type FileHasher<'a> = &'a dyn Fn(&Path, &Metadata) -> io::Result<u128>;

/// Finds the job's unshipped files, and blocks meanwhile. `stamp` is absent if the tasks run on other machines.
pub(super) fn find(job: &Job, stamp: Option<FileHasher>) -> Option<UnshippedFiles> {
    let mut scan = DependencyScan::new(job, stamp);
    match names(job).iter().try_for_each(|name| scan.follow(name)) {
        Ok(()) => scan.digest().map(UnshippedFiles::Hashed),
        Err(reason) => Some(UnshippedFiles::Unseen(reason)),
    }
}

/// The absolute paths that a job's commands, parameters and environment name.
pub(crate) fn named_paths(job: &Job) -> Vec<String> {
    let paths = names(job).into_iter().filter_map(|name| match name {
        PathCandidate::Path(path) | PathCandidate::WithinText(path) => Some(path),
        PathCandidate::Program(_) | PathCandidate::Shipped(_) => None,
    });
    paths.filter(|path| path.starts_with('/')).collect()
}
