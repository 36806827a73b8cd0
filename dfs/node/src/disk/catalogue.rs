//! The node's catalogue of its replicas, in sled. It records when each was last verified. Otherwise it only mirrors the
//! folders, so no failure here may stop the node.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use chunkmill_common::codec::Format;
use chunkmill_dfs_state::{ChunkId, Timestamp};
use serde::{Deserialize, Serialize};

const FORMAT: Format = Format::new("catalogue record", *b"CMct", 1);
const CACHE_BYTES: u64 = 4 << 20;
const FLUSH_EVERY_MS: u64 = 5000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CatalogueRecord {
    pub file_bytes: u64,
    /// When the replica was written or last passed verification.
    pub checked: Timestamp,
}

pub(crate) struct Catalogue {
    pub database: sled::Db,
    replicas: sled::Tree,
}

impl Catalogue {
    /// Opens the catalogue, or recreates it if that fails, and makes it list exactly `found`. A replica that was listed
    /// already keeps the time of its last verification.
    pub fn open(folder: &Path, found: &BTreeMap<ChunkId, CatalogueRecord>) -> sled::Result<Self> {
        let attempt = |config: sled::Config| {
            let database = config.cache_capacity(CACHE_BYTES).flush_every_ms(Some(FLUSH_EVERY_MS)).open()?;
            let catalogue = Self { replicas: database.open_tree("replicas")?, database };
            catalogue.correct(found).map(|()| catalogue)
        };
        // sled panics on some kinds of damage.
        let on_disk = || catch_unwind(AssertUnwindSafe(|| attempt(sled::Config::new().path(folder)))).ok()?.ok();
        let anew = || {
            tracing::warn!("the catalogue in {} does not open, and is made again from the replicas", folder.display());
            std::fs::remove_dir_all(folder).ok().and_then(|()| on_disk())
        };
        on_disk().or_else(anew).map(Ok).unwrap_or_else(|| {
            tracing::warn!("{} cannot be written, so the catalogue is kept in memory", folder.display());
            attempt(sled::Config::new().temporary(true))
        })
    }

    fn correct(&self, found: &BTreeMap<ChunkId, CatalogueRecord>) -> sled::Result<()> {
        for entry in &self.replicas {
            let (key, value) = entry?;
            let agrees = |(chunk, listed): (ChunkId, CatalogueRecord)| {
                found.get(&chunk).is_some_and(|file| file.file_bytes == listed.file_bytes)
            };
            if !parse(&key, &value).is_some_and(agrees) {
                self.replicas.remove(key)?;
            }
        }
        for (&chunk, record) in found {
            if !self.replicas.contains_key(key(chunk))? {
                self.replicas.insert(key(chunk), FORMAT.encode(record))?;
            }
        }
        Ok(())
    }

    /// Lists a replica, or with `None` unlists it.
    pub fn set(&self, chunk: ChunkId, record: Option<CatalogueRecord>) {
        let outcome = match record {
            Some(record) => self.replicas.insert(key(chunk), FORMAT.encode(&record)),
            None => self.replicas.remove(key(chunk)),
        };
        if let Err(error) = outcome {
            tracing::warn!(%chunk, %error, "cannot update the catalogue; it is corrected at the next start");
        }
    }

    /// When a replica was last checked, if the catalogue can tell.
    pub fn checked(&self, chunk: ChunkId) -> Option<Timestamp> {
        Some(FORMAT.decode::<CatalogueRecord>(&self.replicas.get(key(chunk)).ok()??).ok()?.checked)
    }
}

fn key(chunk: ChunkId) -> [u8; 16] {
    chunk.to_u128().to_be_bytes()
}

fn parse(key: &[u8], value: &[u8]) -> Option<(ChunkId, CatalogueRecord)> {
    Some((ChunkId::from_u128(u128::from_be_bytes(key.try_into().ok()?)), FORMAT.decode(value).ok()?))
}
