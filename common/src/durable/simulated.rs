//! A disk for tests, which can fail at any step and forget what was not synced.
//!
//! It applies each change to real files, so that readers need no simulation, and remembers which changes were synced.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use super::{Disk, DiskCapacity, DurableFile, RealDisk, parent};

/// What goes wrong at the chosen step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DiskFault {
    /// This step and all later ones fail, until [`SimDisk::lose_power`].
    PowerCut,
    /// This step alone fails. If it is a sync, the unsynced bytes are gone and a second sync succeeds, as on Linux.
    IoError,
    /// This step alone fails for lack of space.
    Full,
}

/// A [`Disk`] whose clones share one history.
#[derive(Clone, Default)]
pub struct SimDisk(Arc<Mutex<SimDiskState>>);

#[derive(Default)]
struct SimDiskState {
    contents: Vec<Contents>,
    names: BTreeMap<PathBuf, SimName>,
    /// How many more steps will succeed, and the fault that follows them.
    planned: Option<(u64, DiskFault)>,
    space: Option<DiskCapacity>,
}

#[derive(Default)]
struct Contents {
    bytes: Vec<u8>,
    synced: usize,
}

/// The file that a path names now, and the one that it named when its folder was last synced.
#[derive(Clone, Copy, Default)]
struct SimName {
    current: Option<usize>,
    durable: Option<usize>,
}

impl SimDiskState {
    fn step(&mut self) -> io::Result<()> {
        match &mut self.planned {
            None => Ok(()),
            Some((0, DiskFault::PowerCut)) => Err(io::Error::other("the power is off")),
            Some((0, fault)) => {
                let errno = if *fault == DiskFault::Full { rustix::io::Errno::NOSPC } else { rustix::io::Errno::IO };
                self.planned = None;
                Err(errno.into())
            }
            Some((steps, _)) => {
                *steps -= 1;
                Ok(())
            }
        }
    }

    fn add(&mut self, contents: Contents) -> usize {
        self.contents.push(contents);
        self.contents.len() - 1
    }

    /// A file that was there before this disk first touched it counts as durable.
    fn name(&mut self, path: &Path) -> &mut SimName {
        if !self.names.contains_key(path) {
            let found = fs::read(path).ok().map(|bytes| self.add(Contents { synced: bytes.len(), bytes }));
            self.names.insert(path.to_owned(), SimName { current: found, durable: found });
        }
        self.names.entry(path.to_owned()).or_default()
    }
}

impl SimDisk {
    fn history(&self) -> MutexGuard<'_, SimDiskState> {
        self.0.lock().expect("no step panics")
    }

    /// Lets `steps` more creations, writes, syncs, renames and removals succeed, and then injects the fault.
    pub fn fail_after(&self, steps: u64, fault: DiskFault) {
        self.history().planned = Some((steps, fault));
    }

    /// Sets what [`Disk::space`] reports.
    pub fn set_space(&self, space: DiskCapacity) {
        self.history().space = Some(space);
    }

    /// Leaves the real files as a power cut might have, and turns the power on again. With seed 0 everything unsynced
    /// is lost; with another, each unsynced name and some of each file's unsynced bytes may survive.
    pub fn lose_power(&self, seed: u64) -> io::Result<()> {
        let mut random = (seed != 0).then(|| fastrand::Rng::with_seed(seed));
        let mut history = self.history();
        history.planned = None;
        let mut placed = BTreeSet::new();
        for (path, name) in std::mem::take(&mut history.names) {
            let survivor =
                if random.as_mut().is_some_and(|random| random.bool()) { name.current } else { name.durable };
            if path.exists() {
                fs::remove_file(&path)?;
            }
            let Some(index) = survivor else { continue };
            let Contents { bytes, synced } = &mut history.contents[index];
            if placed.insert(index) {
                *synced = random.as_mut().map_or(*synced, |random| random.usize(*synced..=bytes.len()));
            }
            fs::write(&path, &bytes[..*synced])?;
        }
        Ok(())
    }
}

impl Disk for SimDisk {
    fn create(&self, path: &Path) -> io::Result<Box<dyn DurableFile>> {
        let mut history = self.history();
        history.step()?;
        let index = history.add(Contents::default());
        let name = history.name(path);
        let file = File::create(path)?;
        name.current = Some(index);
        Ok(Box::new(SimFile { disk: self.clone(), file, index }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut history = self.history();
        history.step()?;
        let moved = history.name(from).current;
        let target = history.name(to);
        fs::rename(from, to)?;
        target.current = moved;
        history.name(from).current = None;
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut history = self.history();
        history.step()?;
        history.name(path).current = None;
        fs::remove_file(path)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        let mut history = self.history();
        history.step()?;
        for (_, name) in history.names.iter_mut().filter(|(path, _)| parent(path) == folder) {
            name.durable = name.current;
        }
        Ok(())
    }

    fn space(&self, folder: &Path) -> io::Result<DiskCapacity> {
        self.history().space.map_or_else(|| RealDisk.space(folder), Ok)
    }
}

struct SimFile {
    disk: SimDisk,
    file: File,
    index: usize,
}

impl Write for SimFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut history = self.disk.history();
        history.step()?;
        self.file.write_all(bytes)?;
        history.contents[self.index].bytes.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl DurableFile for SimFile {
    fn write_uncached(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_all(bytes)
    }

    fn sync(&mut self) -> io::Result<()> {
        let mut history = self.disk.history();
        let outcome = history.step();
        let still_failing = history.planned.is_some();
        let contents = &mut history.contents[self.index];
        match outcome {
            Ok(()) => contents.synced = contents.bytes.len(),
            Err(_) if still_failing => {}
            Err(_) => contents.bytes[contents.synced..].fill(0),
        }
        outcome
    }
}
