//! A job's shipped files on a worker: its program, files and archives, which all its tasks there share.

mod change_check;
mod folder_copy;
mod localize;
mod packages;
mod unpack;

use std::path::{Path, PathBuf};

use chunkmill_mapreduce_protocol::spec::{Packing, ShippedFile};

pub(crate) use self::change_check::ShippedVersions;
pub use self::folder_copy::{copy_folder, walk_folder};
pub(crate) use self::localize::localize_all;
pub(crate) use self::packages::{PackageLease, PackageStore};

/// Where a shipped file is kept. All are in one folder under their own names, because an interpreter follows a script's
/// link and then looks for its modules beside it.
pub(crate) fn path_of(folder: &Path, shipped_file: &ShippedFile) -> PathBuf {
    let side = if shipped_file.packing == Packing::Program { "program" } else { "files" };
    folder.join(side).join(&shipped_file.name)
}
