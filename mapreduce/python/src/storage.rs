//! The files that a program keeps for itself, as its client reaches them.

use std::path::Path;

use chunkmill_task::error::Result;
use chunkmill_task::file::InputFile;

/// Every method blocks.
#[derive(Clone)]
pub enum Storage {
    Local,
}

impl Storage {
    /// The paths and sizes of the files in a folder, in no order.
    pub fn list(&self, folder: &str) -> Result<Vec<(String, u64)>> {
        let describe = |entry: std::io::Result<std::fs::DirEntry>| {
            let entry = entry?;
            Ok((format!("{folder}/{}", entry.file_name().to_string_lossy()), entry.metadata()?.len()))
        };
        std::fs::read_dir(folder)?.map(describe).collect()
    }

    pub fn open(&self, path: &str) -> Result<InputFile> {
        Ok(InputFile::open_local(path)?)
    }

    /// Makes the file's folders too.
    pub fn write(&self, path: &str, bytes: &[u8]) -> Result {
        Path::new(path).parent().map_or(Ok(()), std::fs::create_dir_all)?;
        Ok(std::fs::write(path, bytes)?)
    }

    /// Removes a folder with all in it, if it is there.
    pub fn remove(&self, folder: &str) -> Result {
        match std::fs::remove_dir_all(folder) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }
}
