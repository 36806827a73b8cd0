//! Lists and copies a folder that is shipped.

use std::path::Path;
use std::{fs, io};

use crate::scratch::LOCAL_WORK_PREFIX;

/// A folder and everything in it, in order of name. The work folders of running local jobs are left out, since one of
/// them may be where the folder is being copied to.
pub fn walk_folder(folder: &Path) -> impl Iterator<Item = walkdir::Result<walkdir::DirEntry>> {
    let is_work_folder =
        |entry: &walkdir::DirEntry| entry.file_name().as_encoded_bytes().starts_with(LOCAL_WORK_PREFIX.as_bytes());
    walkdir::WalkDir::new(folder)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(move |entry| !is_work_folder(entry))
}

/// Copies the files and folders that [`walk_folder`] lists.
pub fn copy_folder(source: &Path, target: &Path) -> io::Result<()> {
    for entry in walk_folder(source) {
        let entry = entry?;
        let copy = target.join(entry.path().strip_prefix(source).map_err(io::Error::other)?);
        if entry.file_type().is_dir() {
            fs::create_dir_all(copy)?;
        } else if entry.file_type().is_file() {
            fs::copy(entry.path(), copy)?;
        }
    }
    Ok(())
}
