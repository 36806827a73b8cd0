//! A write that a power cut left with its full length but only its first sectors. The rest then reads as zeros.

use std::fs::{self, File};
use std::io;
use std::path::Path;

const SECTOR_BYTES: usize = 512;

/// Opens a log. If that fails and its newest file ends in sectors of zeros, tries again without them, which leaves a
/// record that is merely cut short. A log that still does not open is left as it was found.
pub(super) fn open_despite_zeros<Log>(folder: &Path, open: impl Fn() -> io::Result<Log>) -> io::Result<Log> {
    let damage = match open() {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => error,
        other => return other,
    };
    let paths = fs::read_dir(folder)?.map(|file| Ok(file?.path())).collect::<io::Result<Vec<_>>>()?;
    let Some(newest) = paths.into_iter().filter(|path| path.extension().is_some_and(|kind| kind == "wal")).max() else {
        return Err(damage);
    };
    let bytes = fs::read(&newest)?;
    let written = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1).next_multiple_of(SECTOR_BYTES);
    if written >= bytes.len() {
        return Err(damage);
    }
    let file = File::options().write(true).open(newest)?;
    file.set_len(written as u64)?;
    open().or_else(|_| file.set_len(bytes.len() as u64).and(Err(damage)))
}
