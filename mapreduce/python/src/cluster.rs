//! A connection to a cluster's file system. Every call lets other Python threads run while it waits.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chunkmill_common::lock::FolderLock;
use chunkmill_common::shell::quote;
use chunkmill_dfs::{Entry, Error, FileDescription, Hidden, IfExists, Place, Refusal, Removal, WriteOptions, Writer};
use chunkmill_dfs_client::ReadExt;
use chunkmill_mapreduce_protocol::spec::PackageDigest;
use pyo3::exceptions::{
    PyFileExistsError, PyFileNotFoundError, PyIsADirectoryError, PyNotADirectoryError, PyOSError, PyPermissionError,
    PyValueError,
};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::error::failed;
use crate::runtime::Runtime;

/// A path, whether it is a folder, its size, and when it was changed in seconds since 1970.
type Status = (String, bool, u64, f64);

/// Paths are spelled as jobs take them, and so may lie in holds.
#[pyclass(frozen, module = "chunkmill._native")]
pub struct Cluster(pub Connection);

#[derive(Clone)]
pub struct Connection {
    pub dfs: chunkmill_dfs::Client,
    pub runtime: Arc<Runtime>,
}

impl Connection {
    fn wait_for<T: Send>(&self, py: Python, call: impl Future<Output = Result<T, Error>> + Send) -> PyResult<T> {
        py.detach(|| self.runtime.block_on(call)).map_err(failed)?.map_err(os_error)
    }
}

#[pymethods]
impl Cluster {
    /// Sends nothing yet.
    #[new]
    fn new(folder: PathBuf) -> PyResult<Self> {
        if is_stopped_local_cluster(&folder) {
            let folder = folder.to_string_lossy();
            let command = format!("chunkmill local up --dir {}", quote(&folder));
            return Err(failed(format!("the cluster in {folder} is not running; start it with \"{command}\"")));
        }
        let runtime = Runtime::start()?;
        let dfs =
            runtime.block_on(async { chunkmill_dfs::Client::connect(folder) }).map_err(failed)?.map_err(failed)?;
        Ok(Self(Connection { dfs, runtime }))
    }

    fn stat(&self, py: Python, path: &str) -> PyResult<Status> {
        let place = place(path)?;
        Ok(status(&place, self.0.wait_for(py, self.0.dfs.stat(place.clone()))?))
    }

    /// What is in a folder, or with `is_deep` all that is under it. A file lists itself.
    fn list(&self, py: Python, path: &str, is_deep: bool) -> PyResult<Vec<Status>> {
        let place = place(path)?;
        let entries = match is_deep {
            true => self.0.wait_for(py, self.0.dfs.walk(place.clone(), Hidden::Include))?,
            false => self.0.wait_for(py, self.0.dfs.list(place.clone()))?,
        };
        Ok(entries.into_iter().map(|entry| status(&place, entry)).collect())
    }

    fn checksum(&self, py: Python, path: &str) -> PyResult<u32> {
        self.0.wait_for(py, self.0.dfs.checksum(place(path)?))
    }

    fn make_folder(&self, py: Python, path: &str, with_parents: bool) -> PyResult<()> {
        match with_parents {
            true => self.0.wait_for(py, self.0.dfs.make_folders(place(path)?)),
            false => self.0.wait_for(py, self.0.dfs.make_folder(place(path)?)),
        }
    }

    fn remove(&self, py: Python, path: &str, is_recursive: bool) -> PyResult<()> {
        self.0.wait_for(py, self.0.dfs.remove(place(path)?, Removal::default().recursive(is_recursive)))
    }

    fn rename(&self, py: Python, source: &str, target: &str) -> PyResult<()> {
        self.0.wait_for(py, self.0.dfs.rename(place(source)?, place(target)?, IfExists::ReplaceFile))
    }

    fn copy(&self, py: Python, source: &str, target: &str) -> PyResult<()> {
        self.0.wait_for(py, self.0.dfs.copy(place(source)?, place(target)?, IfExists::ReplaceFile))
    }

    fn open(&self, py: Python, path: &str) -> PyResult<FileReader> {
        let file = self.0.wait_for(py, self.0.dfs.describe(place(path)?))?;
        Ok(FileReader { connection: self.0.clone(), size: file.length, file })
    }

    /// `mode` is `w`, `x` or `a`, as for Python's `open`.
    fn create(&self, py: Python, path: &str, mode: char) -> PyResult<FileWriter> {
        let if_exists = match mode {
            'w' => IfExists::ReplaceFile,
            'a' => IfExists::Append,
            _ => IfExists::Refuse,
        };
        let writer = self.0.wait_for(py, self.0.dfs.create(place(path)?, WriteOptions::default().if_exists(if_exists)));
        Ok(FileWriter { connection: self.0.clone(), writer: Mutex::new(Some(writer?)) })
    }

    /// Returns the path of the new hold's root, without a final slash.
    fn create_hold(&self, py: Python, seconds: u64) -> PyResult<String> {
        let hold = self.0.wait_for(py, self.0.dfs.create_hold(Duration::from_secs(seconds)))?;
        Ok(format!("{}{hold}", Place::HOLD_PREFIX))
    }

    fn renew_hold(&self, py: Python, root: &str, seconds: u64) -> PyResult<()> {
        let hold = place(root)?.hold.ok_or_else(|| PyValueError::new_err(format!("{root} is no hold")))?;
        self.0.wait_for(py, self.0.dfs.renew_hold(hold, Duration::from_secs(seconds)))
    }
}

/// One version of a file.
#[pyclass(frozen, module = "chunkmill._native")]
pub struct FileReader {
    connection: Connection,
    file: FileDescription,
    #[pyo3(get)]
    size: u64,
}

#[pymethods]
impl FileReader {
    fn read<'py>(&self, py: Python<'py>, start: u64, end: u64) -> PyResult<Bound<'py, PyBytes>> {
        let end = end.min(self.size);
        let read = async {
            let (mut reader, mut bytes) =
                (self.connection.dfs.read_described(&self.file).range(start.min(end)..end), Vec::new());
            while let Some(piece) = reader.next().await? {
                bytes.extend_from_slice(&piece);
            }
            Ok(bytes)
        };
        Ok(PyBytes::new(py, &self.connection.wait_for(py, read)?))
    }
}

/// A file that appears when it is finished, and never if it is dropped before.
#[pyclass(frozen, module = "chunkmill._native")]
pub struct FileWriter {
    connection: Connection,
    writer: Mutex<Option<Writer>>,
}

impl FileWriter {
    fn take(&self) -> PyResult<Writer> {
        self.connection.runtime.check_process().map_err(failed)?;
        let writer = self.writer.lock().expect("not poisoned").take();
        writer.ok_or_else(|| PyValueError::new_err("the file is closed, or a write to it has failed"))
    }
}

#[pymethods]
impl FileWriter {
    fn write(&self, py: Python, bytes: &[u8]) -> PyResult<()> {
        let mut writer = self.take()?;
        let writer = self.connection.wait_for(py, async move { writer.write(bytes).await.map(|()| writer) })?;
        *self.writer.lock().expect("not poisoned") = Some(writer);
        Ok(())
    }

    fn finish(&self, py: Python) -> PyResult<()> {
        self.connection.wait_for(py, self.take()?.finish()).map(drop)
    }
}

impl Drop for FileWriter {
    fn drop(&mut self) {
        let writer = self.writer.get_mut().ok().and_then(Option::take);
        match self.connection.runtime.enter() {
            // Within the runtime, this frees what was written.
            Ok(_entered) => drop(writer),
            Err(_) => std::mem::forget(writer),
        }
    }
}

/// The digest by which nodes know the package in this tar file.
#[pyfunction]
pub fn package_digest(py: Python, archive: PathBuf) -> PyResult<String> {
    Ok(py.detach(|| PackageDigest::of(File::open(archive)?))?.into())
}

/// Each daemon of a local cluster locks its own folder there, and `chunkmill local up` locks the whole.
fn is_stopped_local_cluster(folder: &Path) -> bool {
    let mut members = std::fs::read_dir(folder).into_iter().flatten().flatten();
    folder.join("local.toml").exists()
        && !FolderLock::is_held(folder)
        && !members.any(|member| FolderLock::is_held(member.path()))
}

fn place(path: &str) -> PyResult<Place> {
    Place::parse(path).map_err(|error| PyValueError::new_err(error.to_string()))
}

fn status(top: &Place, entry: Entry) -> Status {
    let (is_folder, seconds) = (entry.is_folder(), entry.modified.unix_ms() as f64 / 1000.0);
    (top.with_path(entry.path).spelling(), is_folder, entry.size, seconds)
}

fn os_error(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Refused(Refusal::HoldGone(_)) => PyFileNotFoundError::new_err(message),
        Error::Refused(Refusal::Exists(_) | Refusal::Occupied(_)) => PyFileExistsError::new_err(message),
        Error::Refused(Refusal::NotAFolder(_)) => PyNotADirectoryError::new_err(message),
        Error::Refused(Refusal::IsAFolder(_) | Refusal::NotRecursive(_)) => PyIsADirectoryError::new_err(message),
        error if error.is_not_found() => PyFileNotFoundError::new_err(message),
        error if error.is_denied() => PyPermissionError::new_err(message),
        _ => PyOSError::new_err(message),
    }
}
