//! What the leader and a worker say to each other, in order, over the worker's link.

use std::sync::Arc;

use chunkmill_dfs::{Extent, HoldId};
use chunkmill_dfs_state::Seal;
use chunkmill_mapreduce_state::AttemptSuccess;
use chunkmill_mapreduce_state::hold::Pin;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId, OutputName};
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use chunkmill_task::protocol::{Counters, FileSplit};
use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::output_locations::MapOutputLocations;
use crate::report::AttemptLog;
use crate::spec::JobSpec;

/// Opens a link. Attempts that it does not list are lost, whether the link broke or the worker restarted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkerRegistration {
    pub slots: u32,
    pub memory_bytes: u64,
    /// The node cannot confine tasks, and so takes only those of administrators.
    pub refuses_users: bool,
    pub running: Vec<(AttemptId, AttemptPhase)>,
}

/// How far an attempt has come. Only a running one takes a slot, so waiting reducers never keep a map from running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AttemptPhase {
    Shuffling,
    /// A reducer that has all its segments and waits for a slot.
    Ready,
    Running,
}

/// From the leader to a worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum WorkerCommand {
    /// The first order on a link: every other job has ended.
    KeepOnly(Vec<JobId>),
    /// Precedes a job's attempts, on each link and for each phase. The worker answers with [`WorkerUpdate::FinishedAttempts`].
    Open(Arc<JobDescription>),
    Start {
        attempt: AttemptId,
        number: u32,
        task_input: TaskInput,
    },
    /// Gives a slot to a reducer that is ready.
    GrantSlot(AttemptId),
    Kill(AttemptId),
    /// Where map outputs lie. A later place for a map takes over from an earlier one.
    OutputLocations {
        job: JobId,
        locations: MapOutputLocations,
    },
    Close(JobId),
}

/// From a worker to the leader.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum WorkerUpdate {
    /// Everything that this worker has finished for a job and still has.
    FinishedAttempts {
        job: JobId,
        description_serial: u64,
        successes: Vec<AttemptSuccess>,
    },
    Shuffled {
        attempt: AttemptId,
        bytes: u64,
    },
    Ended {
        attempt: AttemptId,
        outcome: AttemptOutcome,
        log: JsonEncoded<AttemptLog>,
    },
    /// This worker's own copy is gone or corrupt.
    OutputLost {
        job: JobId,
        name: OutputName,
    },
    /// A reducer has been failing to fetch from a worker. It goes on trying.
    FetchFailure {
        attempt: AttemptId,
        holder: u32,
    },
    /// The node has been told to stop, and its attempts end with it. The leader answers by ending the link.
    Stopping,
}

/// What all attempts of a job need.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobDescription {
    pub job: JobId,
    /// Tells the answer to this brief from one to an earlier.
    pub serial: u64,
    pub spec: JsonEncoded<JobSpec>,
    pub owner_is_admin: bool,
    /// The files behind the spec's shipments, in their order.
    pub shipped: Vec<InputPiece>,
    pub hold: Option<HoldId>,
    pub maps: u32,
    pub reducers: u32,
    pub boundaries: Vec<Vec<u8>>,
    pub memory_bytes: u64,
    pub compress_shuffle: bool,
    pub output_cache: Option<MapOutputCache>,
    /// A worker serves the job's map outputs only to one that the master has told this too.
    pub shuffle_ticket: Seal,
}

/// Says that map outputs outlast the job.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct MapOutputCache {
    /// Stands for all that shapes a map's output but its split.
    pub cache_key: u128,
    /// For all that a node keeps.
    pub budget_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TaskInput {
    Scan { input: InputPiece, split_bytes: u64 },
    Sample { inputs: Vec<InputPiece> },
    Map { inputs: Vec<InputPiece>, split_key: u128 },
    Reduce,
}

impl TaskInput {
    pub fn inputs(&self) -> &[InputPiece] {
        match self {
            Self::Scan { input, .. } => std::slice::from_ref(input),
            Self::Sample { inputs } | Self::Map { inputs, .. } => inputs,
            Self::Reduce => &[],
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InputPiece {
    pub piece: FileSplit,
    /// Absent for a local file.
    pub pinned: Option<PinnedFile>,
}

/// A file in the job's hold, with the extents in and just after a piece, so that few reads need the master.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PinnedFile {
    pub pin: Pin,
    /// Where in the file the first of the extents starts.
    pub offset: u64,
    pub extents: Vec<Extent>,
    /// The file's first extents, unless they are among the others. Every task looks at the start of its files.
    pub head: Vec<Extent>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AttemptOutcome {
    Succeeded(Box<AttemptSuccess>),
    Failed(Failure),
    Killed,
}

/// Rides on a node's heartbeats, for each running attempt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AttemptProgress {
    pub attempt: AttemptId,
    pub counters: Counters,
    pub log: JsonEncoded<AttemptLog>,
}
