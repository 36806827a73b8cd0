//! One job's map outputs on a worker: puts their files on the disks, finds segments in them, and merges them as the
//! catalogue decides. Whatever touches a disk blocks.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use chunkmill_common::codec;
use chunkmill_common::task::lock;
use chunkmill_mapreduce_state::ids::{JobId, MapOutputId};
use chunkmill_mapreduce_state::{AttemptSuccess, TaskOutput};
use chunkmill_task::protocol::Segment;

use super::catalogue::{Catalogue, Merge, MergePolicy};
use super::file::{self, Layout, Trailer, damaged, is_output_damaged};
use super::kept;
use super::merge::{self, MergeError};
use crate::disk_reserve::DiskReserve;
use crate::disks::{Disks, OUTPUTS};
use crate::scratch::create_private;

pub struct MapOutputStore {
    disks: Disks,
    job: JobId,
    pub reducers: u32,
    /// Present if the job's outputs are kept. Their merged files end with the job all the same, since a later run may
    /// need other ones together.
    pub cache_key: Option<u128>,
    catalogue: Mutex<Catalogue<Arc<StoredFile>>>,
    is_closed: AtomicBool,
}

pub struct StoredFile {
    pub path: PathBuf,
    disk: PathBuf,
    layout: Layout,
    is_kept: bool,
    /// The file is deleted once its last reader has finished.
    is_obsolete: AtomicBool,
}

impl Drop for StoredFile {
    fn drop(&mut self) {
        if *self.is_obsolete.get_mut() {
            let _gone_already = fs::remove_file(&self.path);
        }
    }
}

impl StoredFile {
    fn new(path: PathBuf, disk: PathBuf, layout: Layout, is_kept: bool) -> Arc<Self> {
        Arc::new(Self { path, disk, layout, is_kept, is_obsolete: AtomicBool::new(false) })
    }

    /// The least recently used of the kept outputs are removed first.
    fn mark_used(&self) {
        if self.is_kept {
            let _stays_old = File::open(&self.path).and_then(|file| file.set_modified(SystemTime::now()));
        }
    }
}

/// Deletes files that the catalogue no longer needs, unless later jobs may.
fn discard(files: Vec<Arc<StoredFile>>) {
    files.iter().filter(|file| !file.is_kept).for_each(|file| file.is_obsolete.store(true, Ordering::Relaxed));
}

/// Where one partition of one map's output lies.
pub struct StoredSegment {
    /// Its output's position among those that were asked for.
    pub position: u32,
    pub name: MapOutputId,
    pub file: Arc<StoredFile>,
    pub start: u64,
    pub segment: Segment,
}

impl StoredSegment {
    pub fn is_followed_by(&self, next: &Self) -> bool {
        Arc::ptr_eq(&self.file, &next.file) && self.start + self.segment.bytes == next.start
    }
}

impl MapOutputStore {
    /// Also returns the outputs that an earlier job, or this worker before a restart, has left. The most recently used
    /// come last, since the leader may be told only of the last ones.
    pub fn open(disks: Disks, job: JobId, reducers: u32, cache_key: Option<u128>) -> (Self, Vec<AttemptSuccess>) {
        let catalogue = Mutex::new(Catalogue::new(MergePolicy::default(), reducers));
        let store = Self { disks, job, reducers, cache_key, catalogue, is_closed: AtomicBool::new(false) };
        let mut found = Vec::from_iter(store.disks.working().into_iter().flat_map(|disk| store.list(disk)));
        // An output that is there by itself too was either made again, or the worker stopped amid its merge.
        found.sort_by_cached_key(|(file, _)| {
            (file.layout.outputs == 1, fs::metadata(&file.path).and_then(|file| file.modified()).ok())
        });
        let mut successes = Vec::new();
        for (file, results) in found {
            let (bytes, names) = (file.layout.segment_bytes, results.iter().filter_map(name_of).collect());
            discard(lock(&store.catalogue).insert(file, names, bytes));
            successes.extend(results);
        }
        (store, successes)
    }

    fn list(&self, disk: PathBuf) -> Vec<(Arc<StoredFile>, Vec<AttemptSuccess>)> {
        let (own_folder, kept_folder, on) = (self.own_folder(&disk), self.kept_folder(&disk), disk.clone());
        let list = move || {
            let kept = kept_folder.into_iter().flat_map(|folder| list_folder(&on, &folder, true));
            Ok(list_folder(&on, &own_folder, false).into_iter().chain(kept).collect())
        };
        self.disks.unless_hung(&disk, list).unwrap_or_default()
    }

    fn own_folder(&self, disk: &Path) -> PathBuf {
        disk.join(OUTPUTS).join(self.job.to_string())
    }

    fn kept_folder(&self, disk: &Path) -> Option<PathBuf> {
        self.cache_key.map(|cache_key| self.disks.kept_on(disk).join(kept::folder_name(cache_key)))
    }

    /// No path is used twice, because the deletion of an obsolete file may come late.
    fn new_path(&self, disk: &Path) -> PathBuf {
        self.own_folder(disk).join(format!("{:016x}", fastrand::u64(..)))
    }

    /// Completes the file that a task wrote in the worker's own folder, and moves it to one of the disks.
    pub fn add(&self, written: &Path, segments: &[Segment], success: &AttemptSuccess) -> io::Result<()> {
        let (name, mut trailer) = (name_of(success).ok_or_else(damaged)?, Trailer::default());
        segments.chunks(1).for_each(|segment| trailer.add_partition(segment));
        let layout = Layout { segment_bytes: trailer.segment_bytes, outputs: 1 };
        let file = File::options().append(true).create(true).open(written)?;
        if file.metadata()?.len() != layout.segment_bytes {
            return Err(damaged());
        }
        trailer.write(&codec::encode(success), file)?;

        let move_to = |disk: PathBuf| {
            let path = self.move_to(&disk, written, name)?;
            Ok(StoredFile::new(path, disk, layout, self.cache_key.is_some()))
        };
        let stored = move_to(self.disks.choose(layout.segment_bytes)).or_else(|error: io::Error| {
            tracing::warn!(%error, "a map's output stays in the node's own folder");
            move_to(self.disks.own.clone())
        })?;
        let replaced = lock(&self.catalogue).insert(stored, vec![name], layout.segment_bytes);
        discard(replaced);
        Ok(())
    }

    fn move_to(&self, disk: &Path, written: &Path, name: MapOutputId) -> io::Result<PathBuf> {
        let kept = self.kept_folder(disk).map(|folder| folder.join(kept::file_name(name)));
        let (from, draft, to) = (written.to_owned(), self.new_path(disk), kept.unwrap_or_else(|| self.new_path(disk)));
        self.disks.unless_hung(disk, move || move_file(&from, &draft, &to).map(|()| to))
    }

    /// Finds one partition of these outputs, in the order in which the segments lie on the disks. Also returns the
    /// outputs that are lost. One that is in neither list may be found later.
    pub fn locate(&self, names: &[MapOutputId], partition: u32) -> (Vec<StoredSegment>, Vec<MapOutputId>) {
        let (mut wanted, mut lost) = (Vec::new(), Vec::new());
        let catalogue = lock(&self.catalogue);
        for (position, &name) in (0..).zip(names) {
            match catalogue.find(name) {
                Some((file, column)) => wanted.push((file.clone(), column, position, name)),
                None => lost.push(name),
            }
        }
        drop(catalogue);
        wanted.sort_unstable_by_key(|(file, column, ..)| (Arc::as_ptr(file), *column));
        let mut found = Vec::new();
        for same_file in wanted.chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0)) {
            match self.read_row(&same_file[0].0, partition) {
                Ok(row) => found.extend(same_file.iter().map(|&(ref file, column, position, name)| {
                    let (start, segment) = row[column];
                    StoredSegment { position, name, file: file.clone(), start, segment }
                })),
                Err(error) if is_output_damaged(&error) => lost.extend(same_file.iter().map(|&(.., name)| name)),
                Err(_) => {}
            }
        }
        (found, lost)
    }

    fn read_row(&self, file: &StoredFile, partition: u32) -> io::Result<Vec<(u64, Segment)>> {
        // A read from a disk that hangs would never return.
        if !self.disks.works(&file.disk) {
            return Err(damaged());
        }
        if partition == 0 {
            file.mark_used();
        }
        let row = file.layout.read_row(&File::open(&file.path)?, partition)?;
        Ok(row.starts().zip(row.segments.iter().copied()).collect())
    }

    /// Deletes an output that is damaged.
    pub fn remove(&self, name: MapOutputId) {
        let removed = lock(&self.catalogue).remove(name);
        match removed.filter(|file| self.disks.works(&file.disk)) {
            // Its map will write the same path again.
            Some(file) if file.is_kept => _ = fs::remove_file(&file.path),
            other => discard(other.into_iter().collect()),
        }
    }

    /// Notes that a reducer has asked for these outputs.
    pub fn note_fetch(&self, names: &[MapOutputId]) {
        let mut catalogue = lock(&self.catalogue);
        names.iter().for_each(|&name| catalogue.note_fetch(name));
    }

    pub fn next_merge(&self, maps_have_ended: bool) -> Option<Merge<Arc<StoredFile>>> {
        lock(&self.catalogue).next_merge(maps_have_ended)
    }

    /// Returns an output that has turned out to be damaged. The others are still served after any failure.
    pub fn merge(&self, merge: Merge<Arc<StoredFile>>) -> Option<MapOutputId> {
        if let Some((name, _)) = merge.sources.iter().find(|(_, file)| !self.disks.works(&file.disk)) {
            return Some(*name);
        }
        match self.write_merged(&merge) {
            Ok(merged) => {
                tracing::debug!(job = %self.job, outputs = merge.sources.len(), bytes = merge.bytes, "map outputs are merged");
                merge.sources.iter().for_each(|(_, file)| file.mark_used());
                let replaced = lock(&self.catalogue).finish_merge(merge, merged);
                discard(replaced);
            }
            Err(MergeError::Source(position, error)) if is_output_damaged(&error) => {
                return Some(merge.sources[position].0);
            }
            Err(MergeError::Source(_, error) | MergeError::Target(error)) => {
                tracing::debug!(%error, job = %self.job, "map outputs stay unmerged");
            }
        }
        None
    }

    fn write_merged(&self, merge: &Merge<Arc<StoredFile>>) -> Result<Arc<StoredFile>, MergeError> {
        let disk = self.disks.choose(merge.bytes);
        let reserve = DiskReserve::of_node(disk.clone());
        // A merge only saves time, so it gives up long before tasks would lack the space.
        let may_go_on = |written_bytes: u64| match self.is_closed.load(Ordering::Relaxed) {
            true => Err(io::Error::other("the job has ended")),
            false if reserve.has_space_for(2 * merge.bytes.saturating_sub(written_bytes)) => Ok(()),
            false => Err(io::ErrorKind::StorageFull.into()),
        };
        let path = self.new_path(&disk);
        create_parent(&path).map_err(MergeError::Target)?;
        let sources = Vec::from_iter(merge.sources.iter().map(|(_, file)| file.path.as_path()));
        let merged = merge::merge(&sources, self.reducers, &path, may_go_on);
        let layout = merged.inspect_err(|_| _ = fs::remove_file(&path))?;
        Ok(StoredFile::new(path, disk, layout, false))
    }

    /// Stops the merges that are under way.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
    }
}

/// Removes the files that are damaged or were left unfinished.
fn list_folder(disk: &Path, folder: &Path, is_kept: bool) -> Vec<(Arc<StoredFile>, Vec<AttemptSuccess>)> {
    let mut found = Vec::new();
    for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let belongs = |success: &AttemptSuccess| {
            name_of(success).is_some_and(|name| !is_kept || path.ends_with(kept::file_name(name)))
        };
        match File::open(&path).and_then(|file| file::describe(&file)) {
            Ok((layout, results)) if results.iter().all(belongs) => {
                found.push((StoredFile::new(path, disk.to_owned(), layout, is_kept), results));
            }
            Err(error) if !is_output_damaged(&error) => {}
            _ => _ = fs::remove_file(path),
        }
    }
    found
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), create_private)
}

/// Another job may list the kept outputs meanwhile, so a copy is made at `draft`, and gets its name when it is whole.
fn move_file(from: &Path, draft: &Path, to: &Path) -> io::Result<()> {
    match create_parent(to).and_then(|()| fs::rename(from, to)) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            let copied = create_parent(draft).and_then(|()| fs::copy(from, draft)).and_then(|_| fs::rename(draft, to));
            let _goes_with_its_folder = fs::remove_file(if copied.is_ok() { from } else { draft });
            copied
        }
        moved => moved,
    }
}

fn name_of(success: &AttemptSuccess) -> Option<MapOutputId> {
    if let TaskOutput::MapOutput { name, .. } = success.output { Some(name) } else { None }
}
