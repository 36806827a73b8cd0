//! What a worker keeps for a job between its attempts.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use chunkmill_mapreduce_protocol::failure::Failure;
use chunkmill_mapreduce_protocol::link::JobDescription;
use chunkmill_mapreduce_protocol::output_locations::MapOutputLocation;
use chunkmill_mapreduce_state::ids::JobId;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::sync::watch;

use crate::disk_reserve::DiskReserve;
use crate::disks::{Disks, OUTPUTS};
use crate::job_files::{self, PackageLease, PackageStore, ShippedVersions};
use crate::scratch::{WORK, in_background, remove_or_warn};
use crate::storage::JobStorage;

/// The job's folders, on all disks, are removed when this is dropped.
pub struct OpenJob {
    pub id: JobId,
    disks: Disks,
    /// Holds the shipped files and the folders of attempts and processes.
    pub work: PathBuf,
    pub locations: watch::Sender<KnownLocations>,
    /// The download of the shipped files. It goes on when the attempt that began it is killed, so that no two downloads
    /// ever write the same files.
    localization: Mutex<Option<Localization>>,
    /// The shipped files as they were before any task ran.
    shipped: OnceLock<ShippedVersions>,
    processes_started: AtomicU64,
}

/// Its result keeps the job's packages on this worker.
type Localization = Shared<BoxFuture<'static, Result<Arc<[Arc<PackageLease>]>, Failure>>>;

/// The locations of map outputs that the leader has announced, in order.
#[derive(Default)]
pub struct KnownLocations {
    /// Rises when the list starts over, on a new link.
    pub round: u64,
    pub list: Vec<MapOutputLocation>,
}

impl Drop for OpenJob {
    fn drop(&mut self) {
        let (disks, job) = (self.disks.clone(), self.id.to_string());
        in_background(move || {
            let sides = disks.working().into_iter().flat_map(|disk| [disk.join(OUTPUTS), disk.join(WORK)]);
            sides.for_each(|side| remove_or_warn(&side.join(&job)));
        });
    }
}

impl OpenJob {
    pub fn new(id: JobId, disks: Disks) -> Self {
        Self {
            id,
            work: disks.own.join(WORK).join(id.to_string()),
            disks,
            locations: watch::Sender::default(),
            localization: Mutex::default(),
            shipped: OnceLock::new(),
            processes_started: AtomicU64::new(0),
        }
    }

    pub fn new_process_folder(&self) -> PathBuf {
        self.work.join(format!("process-{}", self.processes_started.fetch_add(1, Ordering::Relaxed)))
    }

    pub fn shipped_folder(&self) -> PathBuf {
        self.work.join("shipped")
    }

    /// Blocks. Fails if the shipped files have changed by the time that `run` ends, since it may have read the changed
    /// ones.
    pub fn checking_shipped_files<T>(
        &self,
        description: &JobDescription,
        run: impl FnOnce() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let (folder, shipped_files) = (self.shipped_folder(), &description.spec.shipped_files);
        let before = self.shipped.get_or_init(|| ShippedVersions::take(&folder, shipped_files));
        let outcome = run()?;
        before.check(&folder, shipped_files).map(|()| outcome)
    }

    /// Waits until the job's shipped files are on this worker. A download that failed is tried again by the next
    /// attempt.
    pub async fn localize_files(
        self: &Arc<Self>,
        storage: &Arc<dyn JobStorage>,
        reserve: &DiskReserve,
        packages: &Arc<PackageStore>,
        description: &Arc<JobDescription>,
    ) -> Result<(), Failure> {
        if description.shipped.is_empty() {
            return Ok(());
        }
        let localization = {
            let mut localization = self.localization.lock().expect("not poisoned");
            localization.take_if(|fetch| matches!(fetch.peek(), Some(Err(_))));
            let start = || {
                let (job, storage, reserve, packages, description) =
                    (self.clone(), storage.clone(), reserve.clone(), packages.clone(), description.clone());
                let fetch = tokio::spawn(async move {
                    let folder = job.shipped_folder();
                    job_files::localize_all(&*storage, &reserve, &packages, &description, &folder).await.map(Arc::from)
                });
                fetch
                    .map(|outcome| outcome.unwrap_or_else(|panic| Err(Failure::machine(panic.to_string()))))
                    .boxed()
                    .shared()
            };
            localization.get_or_insert_with(start).clone()
        };
        localization.await.map(drop)
    }
}
