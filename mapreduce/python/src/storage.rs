//! The files that a program keeps for itself, as its client reaches them.

use std::path::Path;

use chunkmill_dfs::{Place, Removal, WriteOptions};
use chunkmill_mapreduce_client::blocking_file;
use chunkmill_task::error::Result;
use chunkmill_task::file::InputFile;

use crate::cluster::Connection;

/// Every method blocks.
#[derive(Clone)]
pub enum Storage {
    Local,
    Cluster(Connection),
}

impl Storage {
    /// A file that was opened before a fork would never give another byte.
    pub fn check_process(&self) -> Result {
        if let Self::Cluster(Connection { runtime, .. }) = self { Ok(runtime.check_process()?) } else { Ok(()) }
    }

    /// The paths and sizes of the files in a folder, in no order.
    pub fn list(&self, folder: &str) -> Result<Vec<(String, u64)>> {
        if let Self::Cluster(Connection { dfs, runtime }) = self {
            let place = Place::parse(folder)?;
            let entries = runtime.block_on(dfs.list(&place))??.into_iter();
            return Ok(entries.map(|entry| (place.with_path(entry.path).spelling(), entry.size)).collect());
        }
        let describe = |entry: std::io::Result<std::fs::DirEntry>| {
            let entry = entry?;
            Ok((format!("{folder}/{}", entry.file_name().to_string_lossy()), entry.metadata()?.len()))
        };
        std::fs::read_dir(folder)?.map(describe).collect()
    }

    pub fn open(&self, path: &str) -> Result<InputFile> {
        let Self::Cluster(Connection { dfs, runtime }) = self else { return Ok(InputFile::open_local(path)?) };
        let place = Place::parse(path)?;
        Ok(runtime.block_on(async { dfs.describe(place).await.map(|file| blocking_file(dfs, file)) })??)
    }

    /// Makes the file's folders too.
    pub fn write(&self, path: &str, bytes: &[u8]) -> Result {
        if let Self::Cluster(Connection { dfs, runtime }) = self {
            return Ok(runtime.block_on(dfs.write(Place::parse(path)?, WriteOptions::default(), bytes))??);
        }
        Path::new(path).parent().map_or(Ok(()), std::fs::create_dir_all)?;
        Ok(std::fs::write(path, bytes)?)
    }

    /// Removes a folder with all in it, if it is there.
    pub fn remove(&self, folder: &str) -> Result {
        if let Self::Cluster(Connection { dfs, runtime }) = self {
            let removal = Removal::default().recursive(true).skip_trash(true);
            return match runtime.block_on(dfs.remove(Place::parse(folder)?, removal))? {
                Err(error) if !error.is_not_found() => Err(error.into()),
                _ => Ok(()),
            };
        }
        match std::fs::remove_dir_all(folder) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }
}
