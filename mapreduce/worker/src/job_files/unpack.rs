//! Puts one shipped file, folder or archive where tasks find it, and tells a damaged archive from a fault of the node.

use std::error::Error;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use chunkmill_mapreduce_protocol::failure::{FailureCause, io_causes};
use chunkmill_mapreduce_protocol::spec::{PackageDigest, Packing};
use chunkmill_task::codec::EofIsError;
use chunkmill_task::file::Unpacked;
use zip::result::ZipError;

use super::folder_copy::copy_folder;
use crate::disk_reserve::{DiskReserve, ReserveCheckingReader};
use crate::scratch::remove_tree;

/// Blocks. A source that `is_download` is moved or removed, and any other is left as it is.
pub fn install(
    source: &Path,
    is_download: bool,
    packing: Packing,
    target: &Path,
    reserve: &DiskReserve,
) -> io::Result<()> {
    if target.is_dir() {
        remove_tree(target)?;
    }
    match packing {
        Packing::Program | Packing::File => {
            if is_download { fs::rename(source, target) } else { fs::copy(source, target).map(drop) }?;
            return fs::set_permissions(target, fs::Permissions::from_mode(0o555));
        }
        Packing::Folder => copy_folder(source, target)?,
        Packing::Package(digest) if PackageDigest::of(File::open(source)?)? != digest => {
            return Err(io::Error::new(ErrorKind::InvalidData, "its content does not match its digest; pack it again"));
        }
        Packing::Package(_) => return install(source, is_download, Packing::Tar(None), target, reserve),
        Packing::Zip => {
            let bytes = BufReader::new(ReserveCheckingReader::new(File::open(source)?, reserve));
            zip::ZipArchive::new(bytes).and_then(|mut archive| archive.extract(target)).map_err(from_zip)?;
        }
        Packing::Tar(codec) => {
            let mut bytes = ReserveCheckingReader::new(
                Unpacked::new(BufReader::new(File::open(source)?), codec)?.into_stream(),
                reserve,
            );
            tar::Archive::new(EofIsError(&mut bytes)).unpack(target).map_err(with_causes)?;
            // The codec checks its checksum only at the end of its stream.
            io::copy(&mut bytes, &mut io::sink())?;
        }
    }
    if is_download { fs::remove_file(source) } else { Ok(()) }
}

/// Whether an error of [`install`] is about the content of what is shipped, and comes from no system call.
pub fn is_bad_content(error: &io::Error) -> bool {
    use ErrorKind::{InvalidData, InvalidInput, Other, UnexpectedEof, Unsupported};
    // The tar library keeps only the kind of some system calls' errors, so a missing error number is not enough.
    io_causes(error).all(|cause| {
        cause.raw_os_error().is_none()
            && matches!(cause.kind(), InvalidData | InvalidInput | Other | UnexpectedEof | Unsupported)
    })
}

/// A damaged zip file also makes system calls fail, such as a seek to before its start. So only a full
/// disk counts as the node's fault.
fn from_zip(error: ZipError) -> io::Error {
    let error = io::Error::from(error);
    match FailureCause::of_io(&error) {
        FailureCause::Space => error,
        _ => io::Error::new(ErrorKind::InvalidData, error.to_string()),
    }
}

/// The tar library's message leaves out the real cause, so this shows the whole chain.
fn with_causes(error: io::Error) -> io::Error {
    io::Error::other(WithCauses(error))
}

#[derive(Debug)]
struct WithCauses(io::Error);

impl fmt::Display for WithCauses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)?;
        std::iter::successors(self.0.source(), |&cause| cause.source()).try_for_each(|cause| write!(f, ": {cause}"))
    }
}

impl Error for WithCauses {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Failing(i32);

    impl io::Read for Failing {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::from_raw_os_error(self.0))
        }
    }

    /// Unpacks a tar archive whose one file is read from `content`.
    fn tar_error(content: impl io::Read) -> io::Error {
        let mut header = tar::Header::new_gnu();
        header.set_path("file").unwrap();
        header.set_size(10);
        header.set_cksum();
        let (bytes, folder) = (io::Read::chain(&header.as_bytes()[..], content), tempfile::tempdir().unwrap());
        tar::Archive::new(bytes).unpack(folder.path()).map_err(with_causes).unwrap_err()
    }

    #[test]
    fn a_system_calls_error_is_found_behind_the_tar_librarys_own() {
        for (code, cause) in
            [(libc::ENOSPC, FailureCause::Space), (libc::EIO, FailureCause::Node), (libc::EINVAL, FailureCause::Node)]
        {
            let error = tar_error(Failing(code));
            assert_eq!((is_bad_content(&error), FailureCause::of_io(&error)), (false, cause), "{error}");
            assert!(error.to_string().ends_with(&format!(": {}", io::Error::from_raw_os_error(code))), "{error}");
        }
    }

    #[test]
    fn a_truncated_tar_archive_is_bad_content() {
        assert!(is_bad_content(&tar_error(&b"short"[..])));
    }

    #[test]
    fn every_error_of_a_zip_archive_but_a_full_disk_is_bad_content() {
        let of = |code| from_zip(ZipError::Io(io::Error::from_raw_os_error(code)));
        assert!(is_bad_content(&from_zip(ZipError::FileNotFound)) && is_bad_content(&of(libc::EINVAL)));
        assert!(!is_bad_content(&of(libc::ENOSPC)));
        assert_eq!(FailureCause::of_io(&of(libc::ENOSPC)), FailureCause::Space);
    }
}
