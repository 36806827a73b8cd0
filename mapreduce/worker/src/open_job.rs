//! What a worker keeps for a job between its attempts.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use chunkmill_mapreduce_protocol::failure::Failure;
use chunkmill_mapreduce_protocol::link::JobDescription;
use chunkmill_mapreduce_protocol::output_locations::MapOutputLocation;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::sync::watch;

use crate::job_files::change_check::ShippedVersions;
use crate::map_outputs::Shelf;
use crate::scratch::Scratch;
use crate::{Worker, job_files};

pub struct OpenJob {
    /// Shipments and attempts' folders.
    pub work: Scratch,
    /// Map outputs that end with the job.
    outputs: Scratch,
    kept: PathBuf,
    pub locations: watch::Sender<Places>,
    /// It goes on when the attempt that began it is killed, so that no two fetches ever write the same files.
    shipping: Mutex<Option<Shipping>>,
    /// As they were before any task ran.
    shipped: OnceLock<ShippedVersions>,
}

type Shipping = Shared<BoxFuture<'static, Result<(), Failure>>>;

/// All that the leader has said of where map outputs lie, in order.
#[derive(Default)]
pub struct Places {
    /// Rises when the list starts over, on a new link.
    pub round: u64,
    pub list: Vec<MapOutputLocation>,
}

impl OpenJob {
    pub fn new(work: PathBuf, outputs: PathBuf, kept: &Path) -> Self {
        let (work, outputs) = (Scratch::new(work), Scratch::new(outputs));
        Self {
            work,
            outputs,
            kept: kept.to_owned(),
            locations: watch::Sender::default(),
            shipping: Mutex::default(),
            shipped: OnceLock::new(),
        }
    }

    pub fn shelf(&self, description: &JobDescription) -> Shelf {
        Shelf::of(description, &self.outputs, &self.kept)
    }

    pub fn shipped_folder(&self) -> PathBuf {
        self.work.join("shipped")
    }

    /// Blocks. Fails if the shipped files are not as they arrived once `run` has ended, since it may have read them so.
    pub fn guarding_shipments<T>(
        &self,
        description: &JobDescription,
        run: impl FnOnce() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let (folder, shipments) = (self.shipped_folder(), &description.spec.shipped_files);
        let before = self.shipped.get_or_init(|| ShippedVersions::take(&folder, shipments));
        let outcome = run()?;
        before.check(&folder, shipments).map(|()| outcome)
    }

    /// Waits until the job's shipments are here. A fetch that failed is tried again by the next attempt.
    pub async fn ship(
        self: &Arc<Self>,
        worker: &Arc<Worker>,
        description: &Arc<JobDescription>,
    ) -> Result<(), Failure> {
        if description.shipped.is_empty() {
            return Ok(());
        }
        let shipping = {
            let mut shipping = self.shipping.lock().expect("not poisoned");
            shipping.take_if(|fetch| matches!(fetch.peek(), Some(Err(_))));
            let start = || {
                let (job, worker, description) = (self.clone(), worker.clone(), description.clone());
                let fetch =
                    tokio::spawn(
                        async move { job_files::fetch_all(&worker, &description, &job.shipped_folder()).await },
                    );
                fetch
                    .map(|outcome| outcome.unwrap_or_else(|panic| Err(Failure::machine(panic.to_string()))))
                    .boxed()
                    .shared()
            };
            shipping.get_or_insert_with(start).clone()
        };
        shipping.await
    }
}
