//! Repairs what a power cut or a failed sync may have left at the end of the log.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::disk_reserve::is_full;

const SECTOR_BYTES: usize = 512;

/// Rewrites the end of the log in place and syncs it, so that all that can be read there is on the disk.
///
/// A sync alone is not enough. When one fails, Linux keeps the pages in its cache and marks them clean, so the next
/// succeeds without writing them. Only the newest non-empty file can be affected: it is synced before another is
/// written to, and nothing is written after a failure.
pub(super) fn rewrite_end(folder: &Path) -> io::Result<()> {
    for path in files_in_order(folder)?.into_iter().rev() {
        let bytes = fs::read(&path)?;
        if !bytes.is_empty() {
            let file = File::options().write(true).open(path)?;
            file.write_all_at(&bytes, 0)?;
            file.sync_data()?;
            break;
        }
    }
    File::open(folder)?.sync_all()
}

fn files_in_order(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|file| Ok(file?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|kind| kind == "wal"));
    paths.sort();
    Ok(paths)
}

/// Opens a log. A power cut can leave a write with its full length but only its first sectors, and zeros after them.
/// So if the log does not open and its newest file ends in sectors of zeros, this tries again without them, which leaves
/// a record that is merely cut short. A log that still does not open is left as it was found.
pub(super) fn open_despite_zeros<Log>(folder: &Path, open: impl Fn() -> io::Result<Log>) -> io::Result<Log> {
    let damage = match open() {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => error,
        other => return other,
    };
    let Some(newest) = files_in_order(folder)?.pop() else { return Err(damage) };
    let bytes = fs::read(&newest)?;
    let written = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1).next_multiple_of(SECTOR_BYTES);
    if written >= bytes.len() {
        return Err(damage);
    }
    let file = File::options().write(true).open(newest)?;
    file.set_len(written as u64)?;
    match open() {
        Err(error) if !is_full(&error) => file.set_len(bytes.len() as u64).and(Err(damage)),
        other => other,
    }
}
