//! The messages between the leader and a worker. They travel in order over one stream, the worker's link.

use std::sync::Arc;

use chunkmill_dfs::{Extent, HoldId};
use chunkmill_dfs_state::Mac;
use chunkmill_mapreduce_state::AttemptSuccess;
use chunkmill_mapreduce_state::hold::Pin;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId, MapOutputId};
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use chunkmill_task::protocol::{Counters, FileSplit};
use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::labels::Labels;
use crate::output_locations::MapOutputLocations;
use crate::report::AttemptLog;
use crate::spec::JobSpec;

/// A worker's first message on a link. The leader takes every attempt that it does not list for lost, whether the link
/// broke or the worker restarted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WorkerRegistration {
    pub slots: u32,
    pub memory_bytes: u64,
    pub gpus: u32,
    pub labels: Labels,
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
    /// The first command on a link. It lists the running jobs, and the worker drops all others.
    KeepOnly(Vec<JobId>),
    /// Describes a job before any of its attempts start. It is sent on each link and for each phase, and the worker
    /// answers with [`WorkerUpdate::FinishedAttempts`].
    Open(Arc<JobDescription>),
    Start {
        attempt: AttemptId,
        number: u32,
        task_input: TaskInput,
    },
    /// Gives a slot to a reducer that is ready.
    GrantSlot(AttemptId),
    Kill(AttemptId),
    /// Tells the worker's reducers where map outputs are. A later location for a map replaces an earlier one.
    OutputLocations {
        job: JobId,
        locations: MapOutputLocations,
    },
    Close(JobId),
}

/// From a worker to the leader.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum WorkerUpdate {
    /// Every successful attempt of a job whose output this worker still has. The leader need not run those tasks again.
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
    /// A map output on this worker is gone or corrupt.
    OutputLost {
        job: JobId,
        name: MapOutputId,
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
    /// The worker's answer repeats it, so that the leader can ignore an answer to an earlier description.
    pub serial: u64,
    pub spec: JsonEncoded<JobSpec>,
    pub owner_is_admin: bool,
    /// Where to read each of the spec's shipped files, in the same order.
    pub shipped: Vec<InputPiece>,
    pub hold: Option<HoldId>,
    pub maps: u32,
    pub reducers: u32,
    pub boundaries: Vec<Vec<u8>>,
    pub memory_bytes: u64,
    pub compress_shuffle: bool,
    pub output_cache: Option<MapOutputCache>,
    /// A worker serves the job's map outputs only to a peer that presents this ticket.
    pub shuffle_ticket: Mac,
    /// A node keeps each owner's packages apart.
    pub owner: String,
    /// The most disk space that a node may use for the packages of all owners, unless running jobs need more.
    pub package_space_bytes: u64,
}

/// Present for an incremental job, whose map outputs the workers keep for later runs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct MapOutputCache {
    /// A hash of everything that affects a map's output, except its split.
    pub cache_key: u128,
    /// The most disk space that a node may use for the kept map outputs of all jobs.
    pub budget_bytes: u64,
}

/// What a task reads. `Scan` and `Sample` are the two kinds of plan task.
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

/// A range of a file, and where its bytes are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InputPiece {
    pub piece: FileSplit,
    /// Absent for a local file, and for one outside the cluster.
    pub pinned: Option<PinnedFile>,
    /// As in the job's file.
    pub name_start: u32,
    pub version: String,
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

/// How an attempt ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AttemptOutcome {
    Succeeded(Box<AttemptSuccess>),
    Failed(Failure),
    Killed,
}

/// The counters and the latest log of a running attempt. It travels on its node's heartbeats.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AttemptProgress {
    pub attempt: AttemptId,
    pub counters: Counters,
    pub log: JsonEncoded<AttemptLog>,
}
