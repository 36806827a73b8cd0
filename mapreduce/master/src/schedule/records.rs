//! What the scheduler keeps of each task, attempt and worker of a job.

use std::collections::BTreeSet;
use std::time::Instant;

use chunkmill_mapreduce_protocol::failure::FailureCause;
use chunkmill_mapreduce_protocol::link::AttemptPhase;
use chunkmill_mapreduce_state::ids::AttemptId;

use super::{Host, WorkerId};

#[derive(Default)]
pub(super) struct Task {
    pub state: State,
    pub bytes: u64,
    pub hosts: Box<[Host]>,
    /// Of the latest winner's output. It is remembered when the output is lost.
    pub digest: Option<u64>,
    pub logged: bool,
    pub started: u32,
    pub lost: u32,
    pub failures: Vec<(WorkerId, FailureCause)>,
    pub moved: Option<Move>,
}

/// A reducer was taken from a worker that could not reach this holder. Either may be at fault.
#[derive(Clone, Copy)]
pub(super) struct Move {
    pub from: WorkerId,
    pub holder: WorkerId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Idle,
    Active,
    Done(WorkerId),
}

#[derive(Clone, Copy)]
pub(super) struct Attempt {
    pub worker: WorkerId,
    pub phase: AttemptPhase,
    /// When it came to this step.
    pub since: Instant,
    /// It came to this step under an earlier leader, so `since` is too late.
    pub adopted: bool,
}

/// What one worker is to one job.
#[derive(Default)]
pub(super) struct Seat {
    pub attempts: BTreeSet<AttemptId>,
    pub reducers: u32,
    /// Maps whose output it holds.
    pub held: BTreeSet<u32>,
    pub failures_in_a_row: u32,
    /// Outputs that it has lost.
    pub strikes: u32,
    pub avoided_until: Option<Instant>,
    /// A backup has overtaken one of its attempts.
    pub outrun_until: Option<Instant>,
    /// It is held to be out of the other workers' reach.
    pub cut_off_until: Option<Instant>,
    /// Since when it has had a free slot and no map with input here.
    pub wanting_since: Option<Instant>,
}
