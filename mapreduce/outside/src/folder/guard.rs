//! Opens paths for a job, and keeps it within the allowed folders and out of the node's own.
//!
//! A path is opened first, and the kernel is then asked where that led. So no link can be swapped in after the check.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use chunkmill_dfs_protocol::pattern::is_pattern;
use chunkmill_mapreduce_protocol::outside::{FILE_SCHEME, Object, OutsideError};
use rustix::fs::{Mode, OFlags};

use crate::Outcome;

/// A descriptor that names a file or a folder, and gives no access by itself.
pub(super) struct PathHandle(OwnedFd);

impl PathHandle {
    pub fn open(path: &Path, flags: OFlags) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(path, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?))
    }

    /// A path that leads to it, whatever has been renamed since.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// A folder below this one, reached through no link. Missing folders are made if `makes` is set.
    pub fn descend(&self, below: impl AsRef<Path>, makes: bool) -> io::Result<Self> {
        let mut folder = Self(self.0.try_clone()?);
        for name in below.as_ref() {
            if name == ".." || name == "/" {
                return Err(ErrorKind::InvalidInput.into());
            }
            let (path, flags) = (folder.path().join(name), OFlags::DIRECTORY | OFlags::NOFOLLOW);
            folder = Self::open(&path, flags).or_else(|error| match makes.then(|| fs::create_dir(&path)) {
                None => Err(error),
                Some(Err(error)) if error.kind() != ErrorKind::AlreadyExists => Err(error),
                Some(_) => Self::open(&path, flags),
            })?;
        }
        Ok(folder)
    }
}

/// What a path led to.
pub(super) struct Opened {
    pub handle: PathHandle,
    pub real: PathBuf,
    pub metadata: Metadata,
}

pub(super) fn uri_of(path: &Path) -> String {
    format!("{FILE_SCHEME}{}", path.display())
}

pub(super) fn version_of(metadata: &Metadata) -> String {
    format!("{:x}-{:x}.{:x}", metadata.ino(), metadata.mtime(), metadata.mtime_nsec())
}

pub(super) fn cannot(action: &str, uri: &str, error: &io::Error) -> OutsideError {
    use ErrorKind::*;
    let message = format!("cannot {action} {uri}: {error}");
    match error.kind() {
        PermissionDenied | ReadOnlyFilesystem | NotADirectory | IsADirectory | DirectoryNotEmpty | AlreadyExists
        | InvalidFilename | InvalidInput | NotFound | StorageFull | QuotaExceeded | CrossesDevices => {
            OutsideError::Refused(message)
        }
        _ => OutsideError::Unavailable(message),
    }
}

/// The folders that one job may use on this machine.
pub struct SharedFolders {
    /// Each as it was written and without its links. `None` allows all.
    allowed: Option<Vec<PathBuf>>,
    hidden: Vec<PathBuf>,
}

impl SharedFolders {
    pub fn new(allowed: Option<&[String]>, mut hidden: Vec<PathBuf>) -> Self {
        let spellings = |folder: &String| [Some(folder.into()), fs::canonicalize(folder).ok()].into_iter().flatten();
        hidden.push("/proc".into());
        Self { allowed: allowed.map(|folders| folders.iter().flat_map(spellings).collect()), hidden }
    }

    fn allows(&self, path: &Path) -> bool {
        self.allowed.as_ref().is_none_or(|folders| folders.iter().any(|folder| path.starts_with(folder)))
    }

    pub(super) fn is_above_allowed(&self, path: &Path) -> bool {
        self.allowed.iter().flatten().any(|folder| folder.starts_with(path))
    }

    /// The path of a URI. Nothing is looked at yet, so a refusal says nothing of what exists.
    pub(super) fn path_of<'a>(&self, uri: &'a str) -> Outcome<&'a Path> {
        let path = Path::new(uri.strip_prefix(FILE_SCHEME).ok_or_else(OutsideError::unexpected)?);
        if !path.is_absolute() || path.iter().any(|name| name == "..") {
            return Err(OutsideError::Refused(format!("cannot use {uri}: write a whole path without ..")));
        } else if !self.allows(path) {
            let before_wildcards = path.iter().take_while(|name| !is_pattern(&name.to_string_lossy()));
            return Err(OutsideError::NotAllowed(uri_of(&before_wildcards.collect::<PathBuf>())));
        }
        Ok(path)
    }

    pub(super) fn check_real(&self, real: &Path, uri: &str) -> Outcome<()> {
        let flaw = if self.hidden.iter().any(|folder| real.starts_with(folder)) {
            "it leads to a node's own files; choose another path"
        } else if !self.allows(real) {
            "a link leads out of the folders that users may reach; see \"chunkmill allow\""
        } else {
            return Ok(());
        };
        Err(OutsideError::Refused(format!("cannot use {uri}: {flaw}")))
    }

    pub(super) fn holds_hidden(&self, real: &Path) -> bool {
        self.hidden.iter().any(|folder| folder.starts_with(real))
    }

    /// Follows links. It is `None` if there is nothing at the path.
    pub(super) fn open(&self, path: &Path, uri: &str) -> Outcome<Option<Opened>> {
        use ErrorKind::{InvalidFilename, NotADirectory, NotFound};
        let handle = match PathHandle::open(path, OFlags::empty()) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory | InvalidFilename) => return Ok(None),
            handle => handle.map_err(|error| cannot("read", uri, &error))?,
        };
        let real = fs::read_link(handle.path()).map_err(|error| cannot("read", uri, &error))?;
        self.check_real(&real, uri)?;
        let metadata = fs::metadata(handle.path()).map_err(|error| cannot("read", uri, &error))?;
        Ok(Some(Opened { handle, real, metadata }))
    }

    /// The deepest ancestor of a path that exists, and the names below that.
    pub(super) fn open_nearest<'a>(&self, path: &'a Path, uri: &str) -> Outcome<(Opened, &'a Path)> {
        for ancestor in path.ancestors().take_while(|ancestor| self.allows(ancestor)) {
            if let Some(opened) = self.open(ancestor, uri)? {
                return Ok((opened, path.strip_prefix(ancestor).expect("it is an ancestor")));
            }
        }
        Err(OutsideError::Refused(format!(
            "cannot use {uri}: the allowed folder is missing; is it mounted on every node?"
        )))
    }

    /// The URI without links, as far as it exists.
    pub fn resolve(&self, uri: &str) -> Outcome<String> {
        let (nearest, rest) = self.open_nearest(self.path_of(uri)?, uri)?;
        Ok(uri_of(&nearest.real.iter().chain(rest).collect::<PathBuf>()))
    }

    pub fn open_file(&self, object: &Object) -> Outcome<SharedFile> {
        let opened = self.open(self.path_of(&object.path)?, &object.path)?.filter(|it| it.metadata.is_file());
        let opened = opened.ok_or_else(|| OutsideError::Changed(object.path.clone()))?;
        let file = File::open(opened.handle.path()).map_err(|error| cannot("read", &object.path, &error))?;
        let shared = SharedFile { file, object: object.clone() };
        shared.check_version().map(|()| shared)
    }
}

/// One version of a file.
pub struct SharedFile {
    pub(super) file: File,
    object: Object,
}

impl SharedFile {
    pub(super) fn check_version(&self) -> Outcome<()> {
        let now = self.file.metadata().map_err(|error| cannot("read", &self.object.path, &error))?;
        let is_same = now.len() == self.object.bytes && version_of(&now) == self.object.version;
        if is_same { Ok(()) } else { Err(OutsideError::Changed(self.object.path.clone())) }
    }

    /// The version is checked after the read, so that no byte of another is returned.
    pub fn read(&self, offset: u64, length: usize) -> Outcome<Bytes> {
        let mut bytes = vec![0; length];
        let read = self.file.read_exact_at(&mut bytes, offset);
        self.check_version()?;
        read.map(|()| bytes.into()).map_err(|error| cannot("read", &self.object.path, &error))
    }
}
