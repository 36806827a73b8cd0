//! Map outputs on a worker's disk. Each is one file that says what it is, so the folder is its own catalogue:
//!
//! ```text
//! segments | index: (start u64, length u64, CRC u32, CRC of these and the partition u32) for each partition
//!          | the AttemptSuccess | footer: index start u64, AttemptSuccess start u64 and CRC u32, magic, version
//! ```
//! The files are not synced. One that a power cut or rot has damaged fails a checksum, and its map runs again.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytes::{Buf, BufMut, Bytes};
use chunkmill_common::codec::{self, Format};
use chunkmill_mapreduce_protocol::link::JobDescription;
use chunkmill_mapreduce_state::ids::MapOutputId;
use chunkmill_mapreduce_state::{AttemptSuccess, TaskOutput};
use chunkmill_task::protocol::Segment;

const FORMAT: Format = Format::new("map output", *b"CMmo", 2);
/// How much of a segment is read, sent or written at once.
pub const BLOCK_BYTES: usize = 512 << 10;
const ENTRY_BYTES: usize = 24;
const FOOTER_BYTES: usize = 20 + Format::HEADER_BYTES;

/// A folder of map outputs: those of one job, or those that incremental jobs keep under one cache key.
#[derive(Clone, Debug)]
pub struct MapOutputStore(pub PathBuf);

/// One partition of a map's output.
pub struct OpenSegment {
    pub file: File,
    pub start: u64,
    pub segment: Segment,
}

struct MapOutputFooter {
    index_start: u64,
    success_start: u64,
    success_end: u64,
    success_crc: u32,
}

impl OpenSegment {
    /// Checks the segment as it hands it on. Returns false if `take` wants no more.
    pub fn read(&self, mut take: impl FnMut(Bytes) -> bool) -> io::Result<bool> {
        let mut hasher = crc32fast::Hasher::new();
        let (mut offset, end) = (self.start, self.start + self.segment.bytes);
        while offset < end {
            let mut block = Vec::with_capacity((end - offset).min(BLOCK_BYTES as u64) as usize);
            rustix::io::retry_on_intr(|| {
                rustix::io::pread(&self.file, rustix::buffer::spare_capacity(&mut block), offset)
            })?;
            block.truncate((end - offset) as usize);
            if block.is_empty() {
                return Err(damaged());
            }
            hasher.update(&block);
            offset += block.len() as u64;
            if !take(block.into()) {
                return Ok(false);
            }
        }
        if hasher.finalize() == self.segment.crc { Ok(true) } else { Err(damaged()) }
    }
}

impl MapOutputStore {
    /// `outputs` is the job's own folder.
    pub fn of(description: &JobDescription, outputs: &Path, kept: &Path) -> Self {
        Self(
            description.output_cache.map_or_else(
                || outputs.to_owned(),
                |output_cache| kept.join(format!("{:032x}", output_cache.cache_key)),
            ),
        )
    }

    fn path(&self, name: MapOutputId) -> PathBuf {
        self.0.join(format!("{:032x}-{:016x}", name.split_key, name.digest))
    }

    /// Completes the file that a task wrote, and moves it here.
    pub fn add(
        &self,
        written: &Path,
        name: MapOutputId,
        segments: &[Segment],
        success: &AttemptSuccess,
    ) -> io::Result<()> {
        let mut trailer = Vec::with_capacity(segments.len() * ENTRY_BYTES + 1024);
        let mut start = 0u64;
        for (segment, partition) in segments.iter().zip(0..) {
            trailer.put_u64_le(start);
            trailer.put_u64_le(segment.bytes);
            trailer.put_u32_le(segment.crc);
            trailer.put_u32_le(entry_crc(&trailer[trailer.len() - 20..], partition));
            start = start.saturating_add(segment.bytes);
        }
        let mut file = File::options().append(true).create(true).open(written)?;
        if file.metadata()?.len() != start {
            return Err(damaged());
        }
        let (success_start, success) = (start + trailer.len() as u64, codec::encode(success));
        trailer.put_slice(&success);
        trailer.put_u64_le(start);
        trailer.put_u64_le(success_start);
        trailer.put_u32_le(crc32fast::hash(&success));
        trailer.put_slice(&FORMAT.header());
        file.write_all(&trailer)?;
        fs::create_dir_all(&self.0)?;
        fs::rename(written, self.path(name))
    }

    pub fn open(&self, name: MapOutputId, partition: u32) -> io::Result<OpenSegment> {
        let file = File::open(self.path(name))?;
        let footer = read_footer(&file)?;
        let mut entry = [0; ENTRY_BYTES];
        file.read_exact_at(&mut entry, footer.index_start + u64::from(partition) * ENTRY_BYTES as u64)?;
        let mut fields = &entry[..];
        let (start, bytes, crc) = (fields.get_u64_le(), fields.get_u64_le(), fields.get_u32_le());
        if fields.get_u32_le() != entry_crc(&entry[..20], partition) {
            return Err(damaged());
        }
        if partition == 0 {
            // Marks the output as used, since the least recently used are removed first when kept outputs exceed their
            // budget.
            let _stays_old = file.set_modified(SystemTime::now());
        }
        Ok(OpenSegment { file, start, segment: Segment { bytes, crc } })
    }

    pub fn remove(&self, name: MapOutputId) {
        let _gone_already = fs::remove_file(self.path(name));
    }

    /// The outputs that an earlier job, or this worker before a restart, left here. The most recently used come last,
    /// since the leader may be told only of the last ones. Damaged files are removed.
    pub fn list(&self) -> Vec<AttemptSuccess> {
        let mut paths = Vec::from_iter(fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.path()));
        paths.sort_by_cached_key(|path| fs::metadata(path).and_then(|file| file.modified()).ok());
        let read_intact = |path: PathBuf| {
            let named = |success: &AttemptSuccess| matches!(success.output, TaskOutput::MapOutput { name, .. } if self.path(name) == path);
            let success = read_success(&path).and_then(|success| Some(success).filter(named).ok_or_else(damaged));
            if success.as_ref().is_err_and(is_output_damaged) {
                let _gone_already = fs::remove_file(&path);
            }
            success.ok()
        };
        paths.into_iter().filter_map(read_intact).collect()
    }
}

/// Removes the least recently used kept outputs until the rest fit the budget. The folders that are `in_use` are
/// spared.
pub fn trim_kept(kept: &Path, budget_bytes: u64, in_use: &[PathBuf]) {
    let entries = walkdir::WalkDir::new(kept).min_depth(2).max_depth(2).into_iter().flatten();
    let stat = |entry: walkdir::DirEntry| {
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len(), entry.into_path()))
    };
    let mut files: Vec<_> = entries.filter_map(stat).collect();
    files.sort_unstable();
    let mut total: u64 = files.iter().map(|(_, bytes, _)| bytes).sum();
    for (_, bytes, path) in files {
        let Some(store) = path.parent().filter(|store| in_use.iter().all(|used| used != store)) else { continue };
        if total > budget_bytes && fs::remove_file(&path).is_ok() {
            total -= bytes;
            let _not_empty = fs::remove_dir(store);
        }
    }
}

fn entry_crc(fields: &[u8], partition: u32) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(!partition);
    hasher.update(fields);
    hasher.finalize()
}

fn read_footer(file: &File) -> io::Result<MapOutputFooter> {
    let success_end = file.metadata()?.len().checked_sub(FOOTER_BYTES as u64).ok_or_else(damaged)?;
    let mut footer = [0; FOOTER_BYTES];
    file.read_exact_at(&mut footer, success_end)?;
    let mut fields = &footer[..];
    let (index_start, success_start, success_crc) = (fields.get_u64_le(), fields.get_u64_le(), fields.get_u32_le());
    FORMAT.check(fields).map_err(io::Error::other)?;
    if index_start > success_start || success_start > success_end || success_end - success_start > 64 << 20 {
        return Err(damaged());
    }
    Ok(MapOutputFooter { index_start, success_start, success_end, success_crc })
}

fn read_success(path: &Path) -> io::Result<AttemptSuccess> {
    let file = File::open(path)?;
    let footer = read_footer(&file)?;
    let mut bytes = vec![0; (footer.success_end - footer.success_start) as usize];
    file.read_exact_at(&mut bytes, footer.success_start)?;
    if crc32fast::hash(&bytes) != footer.success_crc {
        return Err(damaged());
    }
    codec::decode(&bytes).map_err(io::Error::other)
}

/// Whether the error means that the output is lost, and is not a passing shortage of descriptors or memory.
pub fn is_output_damaged(error: &io::Error) -> bool {
    !matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the map's output is damaged")
}

#[cfg(test)]
mod fuzz {
    use chunkmill_fuzz::{Fuzz, discover};

    use super::*;

    #[test]
    fn a_map_output_gives_its_own_segments_or_none() {
        let successes = discover(|mut guesses| codec::decode_from::<AttemptSuccess>(&mut guesses).is_ok());
        let name = MapOutputId { split_key: 1, digest: 2 };
        let success = AttemptSuccess {
            output: TaskOutput::MapOutput { name, bytes: 11 },
            ..codec::decode(&successes[0]).unwrap()
        };
        let parts: [&[u8]; 3] = [b"first", b"", b"second"];
        let segments = parts.map(|part| Segment { bytes: part.len() as u64, crc: crc32fast::hash(part) });

        let folder = tempfile::tempdir().unwrap();
        let (store, written) = (MapOutputStore(folder.path().join("store")), folder.path().join("written"));
        fs::write(&written, parts.concat()).unwrap();
        store.add(&written, name, &segments, &success).unwrap();
        let path = fs::read_dir(&store.0).unwrap().next().unwrap().unwrap().path();
        Fuzz::cases(500).bytes(&[fs::read(&path).unwrap()], |bytes| {
            store.remove(name);
            fs::write(&path, bytes).unwrap();
            for (part, partition) in parts.iter().zip(0..) {
                let mut found = Vec::new();
                let keep = |block: Bytes| {
                    found.extend(block);
                    true
                };
                let read = store.open(name, partition).and_then(|open| open.read(keep));
                assert!(read.is_err() || found == *part);
            }
            store.list().iter().inspect(|listed| assert_eq!(listed.output, success.output)).count() == 1
        });
    }
}
