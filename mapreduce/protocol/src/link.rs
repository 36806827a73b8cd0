//! What the leader and a worker say to each other, in order, over the worker's link.

use std::sync::Arc;

use chunkmill_dfs::{Extent, HoldId};
use chunkmill_dfs_state::Seal;
use chunkmill_job::protocol::{Counters, Piece};
use chunkmill_mapreduce_state::hold::Pin;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId, OutputName};
use chunkmill_mapreduce_state::portable::Portable;
pub use chunkmill_mapreduce_state::{Made, Success};
use serde::{Deserialize, Serialize};

use crate::places::PlaceList;
use crate::report::AttemptLog;
use crate::spec::JobSpec;

/// Opens a link. Attempts that it does not list are lost, whether the link broke or the worker restarted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub slots: u32,
    pub memory_bytes: u64,
    /// The node cannot confine tasks, and so takes only those of administrators.
    pub refuses_users: bool,
    pub running: Vec<(AttemptId, Step)>,
}

/// How far an attempt has come. Only a running one takes a slot, so waiting reducers never keep a map from running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Shuffling,
    /// A reducer that has all its segments and waits for a slot.
    Ready,
    Running,
}

/// From the leader to a worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// The first order on a link: every other job has ended.
    KeepOnly(Vec<JobId>),
    /// Precedes a job's attempts, on each link and for each phase. The worker answers with [`Notice::Offers`].
    Open(Arc<Brief>),
    Start {
        attempt: AttemptId,
        number: u32,
        duty: Duty,
    },
    /// Gives a slot to a reducer that is ready.
    Proceed(AttemptId),
    Kill(AttemptId),
    /// Where map outputs lie. A later place for a map takes over from an earlier one.
    Places {
        job: JobId,
        places: PlaceList,
    },
    Close(JobId),
}

/// From a worker to the leader.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Notice {
    /// Everything that this worker has finished for a job and still has.
    Offers {
        job: JobId,
        brief: u64,
        offers: Vec<Success>,
    },
    Shuffled {
        attempt: AttemptId,
        bytes: u64,
    },
    Ended {
        attempt: AttemptId,
        end: End,
        log: Portable<AttemptLog>,
    },
    /// This worker's own copy is gone or corrupt.
    OutputLost {
        job: JobId,
        name: OutputName,
    },
    /// A reducer has been failing to fetch from a worker. It goes on trying.
    Unreachable {
        attempt: AttemptId,
        holder: u32,
    },
    /// The node has been told to stop, and its attempts end with it. The leader answers by ending the link.
    Stopping,
}

/// What all attempts of a job need.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Brief {
    pub job: JobId,
    /// Tells the answer to this brief from one to an earlier.
    pub serial: u64,
    pub spec: Portable<JobSpec>,
    pub owner_is_admin: bool,
    /// The files behind the spec's shipments, in their order.
    pub shipped: Vec<InputPiece>,
    pub hold: Option<HoldId>,
    pub maps: u32,
    pub reducers: u32,
    pub boundaries: Vec<Vec<u8>>,
    pub memory_bytes: u64,
    pub compress_shuffle: bool,
    pub keeping: Option<Keeping>,
    /// A worker serves the job's map outputs only to one that the master has told this too.
    pub shuffle_ticket: Seal,
}

/// Says that map outputs outlast the job.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Keeping {
    /// Stands for all that shapes a map's output but its split.
    pub recipe: u128,
    /// For all that a node keeps.
    pub budget_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Duty {
    Scan { input: InputPiece, split_bytes: u64 },
    Sample { inputs: Vec<InputPiece> },
    Map { inputs: Vec<InputPiece>, split_key: u128 },
    Reduce,
}

impl Duty {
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
    pub piece: Piece,
    /// Absent for a local file.
    pub pinned: Option<Pinned>,
}

/// A file in the job's hold, with the extents in and just after a piece, so that few reads need the master.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pinned {
    pub pin: Pin,
    /// Where in the file the first of the extents starts.
    pub offset: u64,
    pub extents: Vec<Extent>,
    /// The file's first extents, unless they are among the others. Every task looks at the start of its files.
    pub head: Vec<Extent>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum End {
    Succeeded(Box<Success>),
    Failed(Failure),
    Killed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub blame: Blame,
    /// Completes "map-00003 failed on node-1: ", perhaps over several lines.
    pub message: String,
}

/// What must change for another attempt to do better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Blame {
    /// Nothing can: the job fails.
    Job,
    /// Luck, or perhaps the node.
    Task,
    Node,
    /// The node, whose disk is full.
    Space,
    /// A map's output, which has been reported lost.
    Shuffle,
    /// The file system, which lacks a node or a leader.
    Storage,
}

impl Failure {
    pub fn new(blame: Blame, message: impl Into<String>) -> Self {
        Self { blame, message: message.into() }
    }

    /// Leaves out the middle of a long message, which may quote a whole record and must fit into the log.
    pub fn abridge(&mut self) {
        const HEAD_BYTES: usize = 2 << 10;
        const TAIL_BYTES: usize = 6 << 10;
        let message = &mut self.message;
        let (start, end) = (
            message.floor_char_boundary(HEAD_BYTES),
            message.floor_char_boundary(message.len().saturating_sub(TAIL_BYTES)),
        );
        if start < end {
            message.replace_range(start..end, &format!(" [{} bytes left out] ", end - start));
        }
    }

    pub fn misbehaved(how: impl std::fmt::Display) -> Self {
        Self::new(Blame::Task, format!("the job's program broke the task protocol: {how}"))
    }

    /// Trouble with the node's own disk or resources.
    pub fn machine(message: impl Into<String>) -> Self {
        let message = message.into();
        let full = [libc::ENOSPC, libc::EDQUOT].iter().any(|code| message.contains(&format!("(os error {code})")));
        Self { blame: if full { Blame::Space } else { Blame::Node }, message }
    }
}

/// Rides on a node's heartbeats, for each running attempt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub attempt: AttemptId,
    pub counters: Counters,
    pub log: Portable<AttemptLog>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_keeps_its_start_and_its_end() {
        let mut failure = Failure::new(Blame::Task, format!("bad line {}\nInput: /a", "é".repeat(8 << 20)));
        failure.abridge();
        let message = failure.message;
        assert!(message.len() < 9 << 10 && message.starts_with("bad line é") && message.ends_with("é\nInput: /a"));
    }
}
