//! The timeline of one job, as the status pages draw it. It does no I/O and is given the time.
//!
//! Its size depends on the nodes, the slots and the reducers, and not on how many maps the job has or how long it runs.

mod attempt_chart;
mod rates;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use chunkmill_mapreduce_protocol::link::AttemptOutcome;
use chunkmill_mapreduce_state::ids::{AttemptId, TaskId, TaskKind};
use chunkmill_task::protocol::Counters;
use serde::{Deserialize, Serialize};

pub use attempt_chart::{AttemptChart, AttemptState, Bar, NodeLane};
pub use rates::{Flow, Rates};

const MAX_LOSSES: usize = 50;
const MAX_TASKS_PER_LOSS: usize = 24;
const CAUSE_BYTES: usize = 240;

/// What a coordinator sees of a job.
#[derive(Clone, Copy, Debug)]
pub enum TimelineEvent<'a> {
    Began {
        submitted_ms: u64,
        resumed: bool,
    },
    Started {
        attempt: AttemptId,
        node: &'a str,
    },
    /// An earlier leader started it, so what it has moved until now cannot be placed in time.
    Adopted {
        attempt: AttemptId,
        node: &'a str,
    },
    /// A reducer has its segments and a slot.
    SlotGranted(AttemptId),
    Counted {
        attempt: AttemptId,
        counters: &'a Counters,
    },
    Shuffled {
        attempt: AttemptId,
        bytes: u64,
    },
    Ended {
        attempt: AttemptId,
        outcome: &'a AttemptOutcome,
    },
    WorkerLost {
        node: &'a str,
        attempts: &'a [AttemptId],
        outputs: u32,
    },
    Closed,
}

/// All its times count from the job's submission.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobTimeline {
    submitted_ms: u64,
    /// When this master last took the job over, having missed some of it.
    pub resumed_ms: Option<u64>,
    pub rates: Rates,
    pub chart: AttemptChart,
    /// What each reducer fetched, as far as is known.
    pub partitions: Vec<Option<u64>>,
    /// The latest ones.
    pub losses: Vec<WorkerLoss>,
    #[serde(skip)]
    running: BTreeMap<AttemptId, RunningAttempt>,
}

/// A worker that died or restarted, and what went with it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkerLoss {
    pub node: String,
    pub at_ms: u64,
    pub running: usize,
    /// The first few of those that were running.
    pub tasks: Vec<TaskId>,
    pub map_outputs: u32,
}

#[derive(Clone, Debug)]
struct RunningAttempt {
    node: String,
    bar: Bar,
    /// For each flow, the bytes that are in the rates already. For an adopted attempt it is unknown
    /// until its first report.
    counted: [Option<u64>; Flow::ALL.len()],
    /// For each flow, since when further bytes may have moved.
    counted_ms: [u64; Flow::ALL.len()],
}

impl JobTimeline {
    pub fn note(&mut self, now_ms: u64, event: TimelineEvent) {
        let at_ms = now_ms.saturating_sub(self.submitted_ms);
        match event {
            TimelineEvent::Began { submitted_ms, resumed } => {
                self.submitted_ms = submitted_ms;
                self.resumed_ms = resumed.then(|| now_ms.saturating_sub(submitted_ms));
            }
            TimelineEvent::Started { attempt, node } => self.start(at_ms, attempt, node, Some(0)),
            TimelineEvent::Adopted { attempt, node } => self.start(at_ms, attempt, node, None),
            TimelineEvent::SlotGranted(attempt) => {
                if let Some(open) = self.running.get_mut(&attempt) {
                    (open.bar.slot_ms, open.counted_ms) = (Some(at_ms), [at_ms; _]);
                }
            }
            TimelineEvent::Counted { attempt, counters } => self.count(at_ms, attempt, |flow| flow.read(counters)),
            TimelineEvent::Shuffled { attempt, bytes } if self.running.contains_key(&attempt) => {
                self.count(at_ms, attempt, |flow| if flow == Flow::Shuffle { bytes } else { 0 });
                self.size_partition(attempt.task, bytes);
            }
            TimelineEvent::Ended { attempt, outcome } if self.running.contains_key(&attempt) => {
                self.end(at_ms, attempt, outcome)
            }
            TimelineEvent::WorkerLost { node, attempts, outputs } => self.lose(at_ms, node, attempts, outputs),
            TimelineEvent::Shuffled { .. } | TimelineEvent::Ended { .. } | TimelineEvent::Closed => {}
        }
    }

    /// A copy to draw, in which the running attempts have bars too.
    pub fn as_of(&self, now_ms: u64) -> Self {
        let mut copy = self.clone();
        while let Some(&attempt) = copy.running.keys().next() {
            copy.finish(now_ms.saturating_sub(self.submitted_ms), attempt, AttemptState::Running);
        }
        copy.chart.settle();
        copy
    }

    fn start(&mut self, at_ms: u64, attempt: AttemptId, node: &str, counted: Option<u64>) {
        let others = AttemptId { serial: 0, ..attempt }..=AttemptId { serial: u64::MAX, ..attempt };
        let bar = Bar::new(attempt.task, at_ms, self.running.range(others).next().is_some());
        let open = RunningAttempt { node: node.to_owned(), bar, counted: [counted; _], counted_ms: [at_ms; _] };
        self.running.entry(attempt).or_insert(open);
    }

    fn count(&mut self, at_ms: u64, attempt: AttemptId, total: impl Fn(Flow) -> u64) {
        let Some(open) = self.running.get_mut(&attempt) else { return };
        for flow in Flow::ALL {
            let (total, since_ms) = (total(flow), &mut open.counted_ms[flow as usize]);
            let counted = open.counted[flow as usize].get_or_insert(total);
            let fresh = total.saturating_sub(*counted);
            self.rates.add(flow, *since_ms..at_ms, fresh);
            *counted += fresh;
            // Output is counted as each file is closed, and was written all the while before.
            if fresh > 0 || flow != Flow::Output {
                *since_ms = at_ms;
            }
        }
    }

    fn size_partition(&mut self, task: TaskId, bytes: u64) {
        self.partitions.resize(self.partitions.len().max(task.index() + 1), None);
        self.partitions[task.index()] = Some(bytes);
    }

    fn end(&mut self, at_ms: u64, attempt: AttemptId, outcome: &AttemptOutcome) {
        let state = match outcome {
            AttemptOutcome::Succeeded(success) => {
                self.count(at_ms, attempt, |flow| flow.read(&success.counters));
                if attempt.task.kind == TaskKind::Reduce {
                    self.size_partition(attempt.task, Flow::Shuffle.read(&success.counters));
                }
                AttemptState::Succeeded
            }
            AttemptOutcome::Failed(failure) => {
                let line = failure.message.lines().next().unwrap_or_default();
                AttemptState::Failed(line[..line.floor_char_boundary(CAUSE_BYTES)].to_owned())
            }
            AttemptOutcome::Killed => AttemptState::Killed,
        };
        self.finish(at_ms, attempt, state);
    }

    fn lose(&mut self, at_ms: u64, node: &str, attempts: &[AttemptId], map_outputs: u32) {
        attempts.iter().for_each(|&attempt| self.finish(at_ms, attempt, AttemptState::Lost));
        if self.losses.len() == MAX_LOSSES {
            self.losses.remove(0);
        }
        let tasks = attempts.iter().take(MAX_TASKS_PER_LOSS).map(|attempt| attempt.task).collect();
        self.losses.push(WorkerLoss { node: node.to_owned(), at_ms, running: attempts.len(), tasks, map_outputs });
    }

    fn finish(&mut self, at_ms: u64, attempt: AttemptId, state: AttemptState) {
        if let Some(RunningAttempt { node, bar, .. }) = self.running.remove(&attempt) {
            self.chart.add(node, Bar { end_ms: at_ms.max(bar.start_ms), state, ..bar });
        }
    }
}
