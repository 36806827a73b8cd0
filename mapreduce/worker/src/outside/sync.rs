//! Compares a batch of DFS files with their namesakes in S3, and copies those that differ.

use chunkmill_dfs::{Client, FileDescription, HoldId, IfExists, Place, WriteOptions};
use chunkmill_dfs_client::{Pack, ReadExt};
use chunkmill_mapreduce_protocol::outside::{Object, OutsideError, SYNC_ATTRIBUTE, SyncFile, SyncPair, SyncSettings};
use chunkmill_outside::{ByteStream, Outcome, Storage};
use futures_util::{StreamExt, TryStreamExt, stream};
use md5::{Digest, Md5};
use xxhash_rust::xxh3::Xxh3Default;

/// A batch has either one large file or many small ones.
const FILES_AT_ONCE: usize = 16;

pub struct Copier {
    pub storage: Storage,
    pub dfs: Client,
    pub options: SyncSettings,
    pub hold: Option<HoldId>,
}

/// What became of one file.
enum Copied {
    Same,
    Done,
    /// A small file, which is still to be written into the DFS with the others.
    Fetched(Vec<u8>),
}

fn dfs_error(error: chunkmill_dfs::Error) -> OutsideError {
    OutsideError::Refused(error.to_string())
}

/// What an object's metadata says of the DFS file that it is a copy of.
fn origin(file: &FileDescription) -> String {
    format!("{:032x}", u128::from_be_bytes(file.stamp.to_bytes()))
}

/// What a DFS file's attribute says of the object that it is a copy of. A file can only grow, so the length pins it.
fn synced_from(object: &Object) -> Vec<u8> {
    format!("{} {}", object.bytes, object.version).into()
}

async fn hashes(bytes: ByteStream, with_md5: bool) -> Outcome<(u128, String)> {
    let add = |(mut content, mut md5): (Xxh3Default, Md5), piece: bytes::Bytes| async move {
        content.update(&piece);
        md5.update(if with_md5 { &piece[..] } else { &[] });
        Ok((content, md5))
    };
    let (content, md5) = bytes.try_fold((Xxh3Default::new(), Md5::new()), add).await?;
    Ok((content.digest128(), md5.finalize().iter().map(|byte| format!("{byte:02x}")).collect()))
}

impl Copier {
    /// Returns for each file whether it differed.
    pub async fn sync(&self, files: Vec<SyncFile>) -> Outcome<Vec<bool>> {
        let copies =
            stream::iter(files).map(|file| async move { self.sync_file(&file).await.map(|it| (it, file.pair.path)) });
        let copies: Vec<_> = copies.buffered(FILES_AT_ONCE).try_collect().await?;
        let mut pack = Pack::default();
        for (copied, path) in &copies {
            if let Copied::Fetched(bytes) = copied {
                pack.add(path.clone(), &bytes[..]).expect("a slice can be read");
            }
        }
        pack.write(&self.dfs, self.hold, self.write_options()).await.map_err(dfs_error)?;
        Ok(copies.iter().map(|(copied, _)| !matches!(copied, Copied::Same)).collect())
    }

    fn write_options(&self) -> WriteOptions {
        // Another node may have begun this batch.
        WriteOptions::default().replicas(self.options.replicas).if_exists(IfExists::ReplaceFile)
    }

    async fn sync_file(&self, file: &SyncFile) -> Outcome<Copied> {
        let SyncFile { pair, stored, .. } = file;
        if self.is_same(file).await? {
            return Ok(Copied::Same);
        } else if self.options.dry_run {
            return Ok(Copied::Done);
        } else if self.options.to_dfs {
            return self.download(pair).await;
        }
        let stored = stored.as_ref().ok_or_else(OutsideError::unexpected)?;
        self.storage.upload(&pair.object.path, &origin(stored), self.read(stored), stored.length).await?;
        Ok(Copied::Done)
    }

    /// Tries the cheap proofs first, and reads both sides only if none holds.
    async fn is_same(&self, SyncFile { pair, stored, synced_from: noted }: &SyncFile) -> Outcome<bool> {
        let object = &pair.object;
        let Some(stored) = stored.as_ref().filter(|stored| pair.exists && stored.length == object.bytes) else {
            return Ok(false);
        };
        let has_version = !object.version.is_empty();
        if object.bytes == 0
            || has_version && *noted == Some(synced_from(object))
            || object.bytes >= Pack::SMALL_FILE_BYTES && self.storage.origin_of(object).await? == Some(origin(stored))
        {
            return Ok(true);
        }
        // The ETag of an object that was uploaded whole is usually its MD5.
        let (content, md5) = hashes(self.read(stored), !object.version.contains('-')).await?;
        Ok(md5 == object.version
            || hashes(self.storage.read(object.clone(), 0..object.bytes), false).await?.0 == content)
    }

    fn read(&self, file: &FileDescription) -> ByteStream {
        let next = |mut reader: chunkmill_dfs::Reader| async move {
            Ok(reader.next().await.map_err(dfs_error)?.map(|piece| (piece, reader)))
        };
        stream::try_unfold(self.dfs.read_extents(&file.path, file.extents.clone()), next).boxed()
    }

    async fn download(&self, SyncPair { path, object, .. }: &SyncPair) -> Outcome<Copied> {
        let mut bytes = self.storage.read(object.clone(), 0..object.bytes);
        if object.bytes < Pack::SMALL_FILE_BYTES {
            return Ok(Copied::Fetched(bytes.try_collect::<Vec<_>>().await?.concat()));
        }
        let place = Place::in_hold(self.hold.ok_or_else(OutsideError::unexpected)?, path.clone());
        let mut writer = self.dfs.create(place.clone(), self.write_options()).await.map_err(dfs_error)?;
        while let Some(piece) = bytes.try_next().await? {
            writer.write(&piece).await.map_err(dfs_error)?;
        }
        writer.finish().await.map_err(dfs_error)?;
        self.dfs.set_attribute(place, SYNC_ATTRIBUTE, Some(&synced_from(object))).await.map_err(dfs_error)?;
        Ok(Copied::Done)
    }
}
