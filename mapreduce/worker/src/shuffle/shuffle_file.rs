//! The one file into which a reducer's fetched segments go. It is made when the first arrives, on one of the disks.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use chunkmill_mapreduce_protocol::failure::Failure;

use crate::context::AttemptContext;
use crate::disk_reserve::DiskReserve;
use crate::disks::Disks;
use crate::scratch::{ScratchFolder, WORK, create_private};
use crate::state::OpenJob;

pub struct ShuffleFile {
    disks: Disks,
    /// The attempt's folder, relative to a disk.
    relative_folder: PathBuf,
    place: OnceLock<Place>,
    end: AtomicU64,
    /// The job's folders are removed after this file, and not while it is written.
    _job: Arc<OpenJob>,
}

struct Place {
    disk: PathBuf,
    folder: ScratchFolder,
}

impl ShuffleFile {
    pub fn new(attempt: &AttemptContext) -> Self {
        Self {
            disks: attempt.worker.disks.clone(),
            relative_folder: PathBuf::from_iter([WORK, &attempt.id.job.to_string(), &attempt.id.folder(), "shuffle"]),
            place: OnceLock::new(),
            end: AtomicU64::new(0),
            _job: attempt.job.clone(),
        }
    }

    /// Sets this many bytes aside, and returns where they start.
    pub fn allocate(&self, bytes: u64) -> u64 {
        self.end.fetch_add(bytes, Ordering::Relaxed)
    }

    fn place(&self) -> &Place {
        self.place.get_or_init(|| {
            let disk = self.disks.choose(self.end.load(Ordering::Relaxed));
            Place { folder: ScratchFolder::new(disk.join(&self.relative_folder)), disk }
        })
    }

    /// Fails if the node has given up the file's disk. A write to it may never return.
    pub fn check_disk(&self) -> Result<(), Failure> {
        match self.place.get().filter(|place| !self.disks.works(&place.disk)) {
            Some(Place { disk, .. }) => Err(Failure::machine(format!("the disk of {} has failed", disk.display()))),
            None => Ok(()),
        }
    }

    /// Blocks. It is not kept open, since a node may have many more waiting reducers than slots.
    pub fn open(&self) -> Result<File, Failure> {
        let folder = &self.place().folder;
        let open = || File::options().read(true).write(true).create(true).truncate(false).open(folder.join("segments"));
        self.check_disk()?;
        open().or_else(|_| create_private(folder).and_then(|()| open())).map_err(cannot_store)
    }

    /// Blocks.
    pub fn write(&self, block: &[u8], offset: u64) -> Result<(), Failure> {
        // The reserve's monitor watches only the worker's own folder.
        if self.place().disk != self.disks.own {
            let reserve = DiskReserve::of_node(self.place().disk.clone());
            let admitted = reserve.admit(self.end.load(Ordering::Relaxed), block.len() as u64);
            admitted.map_err(|_| Failure::machine(format!("cannot store shuffled data\n{}", reserve.describe())))?;
        }
        self.open()?.write_all_at(block, offset).map_err(cannot_store)
    }
}

pub fn cannot_store(error: io::Error) -> Failure {
    Failure::io("cannot store shuffled data", &error)
}
