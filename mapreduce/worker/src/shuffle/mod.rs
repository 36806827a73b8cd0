//! A reducer's side of the shuffle: gathers its segment of every map's output while maps still run.

pub(crate) mod fetcher;
pub mod pending_fetches;
pub(crate) mod server;

use std::fs::File;
use std::sync::Arc;
use std::time::Instant;

use chunkmill_mapreduce_protocol::failure::{Failure, FailureCause};
use chunkmill_mapreduce_protocol::link::WorkerUpdate;
use chunkmill_mapreduce_state::ids::{MapsHash, OutputName};
use chunkmill_task::protocol::{ReduceWork, WorkerReply};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use self::fetcher::Landing;
use self::pending_fetches::{FetchedSegment, PendingFetches};
use crate::attempt::Attempt;
use crate::map_outputs::is_spoilt;

/// One segment of each map's output, in the maps' order.
pub struct Shuffled {
    segments: Vec<FetchedSegment>,
    landing: Arc<Landing>,
}

/// Waits for as long as it takes: whether a holder is lost is for the leader to say, and it kills what must end.
pub async fn gather(attempt: &Attempt) -> Result<Shuffled, Failure> {
    let landing = Arc::new(Landing::new(attempt.folder.join("shuffle")));
    let own_address = attempt.worker.network.as_ref().map(|&(_, address)| address);
    let (mut wants, mut locations) =
        (PendingFetches::new(attempt.description.maps, attempt.id.task.number), attempt.job.locations.subscribe());
    let (mut round, mut heard, mut gathered) = (0, 0, 0);
    let mut fetches = FuturesUnordered::new();
    loop {
        {
            let known = locations.borrow_and_update();
            if std::mem::replace(&mut round, known.round) != known.round {
                wants.forget_places();
                heard = 0;
            }
            known.list[heard..].iter().for_each(|&location| wants.learn(location, own_address));
            heard = known.list.len();
        }
        if wants.is_complete() {
            return Ok(Shuffled { segments: wants.held.into_iter().flatten().collect(), landing: landing.clone() });
        }
        let now = Instant::now();
        fetches
            .extend(std::iter::from_fn(|| wants.next_batch(now)).map(|batch| fetcher::fetch(attempt, &landing, batch)));
        let retry = wants.next_retry(now);
        tokio::select! {
            _ = locations.changed() => {}
            () = tokio::time::sleep_until(retry.unwrap_or(now).into()), if retry.is_some() => {}
            Some(fetched) = fetches.next() => {
                let fetched = fetched?;
                gathered += fetched.got.iter().flatten().map(|held| held.bytes as i64).sum::<i64>();
                attempt.control.report([("task".into(), [("shuffle_bytes".into(), gathered)].into())].into(), None);
                if wants.finish(Instant::now(), &fetched.batch, &fetched.got, fetched.reached) {
                    let complaint = WorkerUpdate::FetchFailure { attempt: attempt.id, holder: fetched.batch.holder.0 };
                    attempt.worker.state().notify(complaint);
                }
            }
        }
    }
}

impl Shuffled {
    pub fn work(&self) -> ReduceWork {
        let (segment_bytes, copy_starts) = self.segments.iter().map(|held| (held.bytes, held.copy_at)).unzip();
        ReduceWork { segment_bytes, copy_starts }
    }

    pub fn bytes(&self) -> u64 {
        self.segments.iter().map(|held| held.bytes).sum()
    }

    pub fn maps_hash(&self) -> MapsHash {
        let mut hash = MapsHash::default();
        self.segments.iter().zip(0..).for_each(|(held, map)| hash.add(map, held.name.digest));
        hash
    }

    pub fn open(&self, attempt: &Attempt, map: u32) -> Result<(WorkerReply, File), Failure> {
        let held = self
            .segments
            .get(map as usize)
            .ok_or_else(|| Failure::misbehaved("it asked for a map that does not exist"))?;
        let (file, start) = match held.copy_at {
            Some(start) => (self.landing.reopen()?, start),
            None => match attempt.job.shelf(&attempt.description).open(held.name, attempt.id.task.number) {
                Ok(open) => (open.file, open.start),
                Err(error) if is_spoilt(&error) => return Err(self.disown(attempt, map)),
                Err(error) => return Err(Failure::machine(format!("cannot open the output of map {map}: {error}"))),
            },
        };
        Ok((WorkerReply::Range { start, span: held.bytes, lead: 0, length: held.bytes, checksums: Vec::new() }, file))
    }

    /// A copy was sound when it came, so its damage is this node's. A segment read in place takes its output with it.
    pub fn disown(&self, attempt: &Attempt, map: u32) -> Failure {
        let message = format!("its segment of the output of map {map} is damaged");
        match self.segments.get(map as usize) {
            Some(FetchedSegment { name, copy_at: None, .. }) => {
                attempt.worker.lose_output(attempt.id.job, *name);
                self.check_in_place(attempt, *name);
                Failure::new(FailureCause::Shuffle, message)
            }
            _ => Failure::machine(message),
        }
    }

    /// A disk that has spoilt one output may have spoilt many, and each would otherwise cost an attempt to find.
    fn check_in_place(&self, attempt: &Attempt, except: OutputName) {
        let shelf = attempt.job.shelf(&attempt.description);
        for held in self.segments.iter().filter(|held| held.copy_at.is_none() && held.name != except) {
            let open = shelf.open(held.name, attempt.id.task.number);
            if open.and_then(|open| open.read(|_| !attempt.control.is_killed())).is_err_and(|error| is_spoilt(&error)) {
                attempt.worker.lose_output(attempt.id.job, held.name);
            }
        }
    }
}
