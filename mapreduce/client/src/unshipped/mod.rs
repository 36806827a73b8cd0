//! Files that a job uses without shipping them. Earlier work can stand only while they are as they were.
//!
//! Under `--local` their content is hashed. On a cluster they are the nodes' own, which no client can see, so a job
//! that names one reuses nothing.

mod names;
mod scan;
#[cfg(test)]
mod tests;

use std::fs::Metadata;
use std::io;
use std::path::Path;

use chunkmill_mapreduce_protocol::spec::UnshippedFiles;

use self::names::{Name, names};
use self::scan::Scan;
use crate::job::Job;

/// Hashes the content of a local file.
pub(super) type Stamp<'a> = &'a dyn Fn(&Path, &Metadata) -> io::Result<u128>;

/// Blocks. `stamp` is absent if the tasks run on other machines.
pub(super) fn find(job: &Job, stamp: Option<Stamp>) -> Option<UnshippedFiles> {
    let mut scan = Scan::new(job, stamp);
    match names(job).iter().try_for_each(|name| scan.follow(name)) {
        Ok(()) => scan.digest().map(UnshippedFiles::Hashed),
        Err(reason) => Some(UnshippedFiles::Unseen(reason)),
    }
}

/// The absolute paths that a job's commands, parameters and environment name.
pub(crate) fn named_paths(job: &Job) -> Vec<String> {
    let paths = names(job).into_iter().filter_map(|name| match name {
        Name::Path(path) | Name::WithinText(path) => Some(path),
        Name::Program(_) | Name::Shipped(_) => None,
    });
    paths.filter(|path| path.starts_with('/')).collect()
}
