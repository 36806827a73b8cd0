//! Which attempt ran where and when. A large job keeps only the attempts that stand out, and when each node was busy.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use chunkmill_mapreduce_state::ids::{TaskId, TaskKind};
use serde::{Deserialize, Serialize};

const MAX_BARS: usize = 1200;
/// How many bars of each class are kept when the chart has too many.
const KEPT_PER_CLASS: usize = 60;
const MAX_INTERVALS: usize = 6;
/// A straggler works this many times as long as the mean of its kind, and the margin besides.
const STRAGGLER_FACTOR: u64 = 2;
const STRAGGLER_MARGIN_MS: u64 = 1000;

/// One attempt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bar {
    pub task: TaskId,
    pub start_ms: u64,
    /// When it got a slot. Until then a reducer fetches and waits.
    pub slot_ms: Option<u64>,
    pub end_ms: u64,
    pub backup: bool,
    pub state: AttemptState,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AttemptState {
    Running,
    Succeeded,
    /// With the start of the message.
    Failed(String),
    Killed,
    Lost,
}

/// One node's part in a job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeLane {
    pub attempts: u64,
    pub bars: Vec<Bar>,
    /// The periods in which the node ran maps, and reduces, in order. The shortest gaps are merged away.
    pub mapping: Vec<Range<u64>>,
    pub reducing: Vec<Range<u64>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AttemptChart {
    pub lanes: BTreeMap<String, NodeLane>,
    /// Whether bars have been dropped.
    pub thinned: bool,
    bars: usize,
    /// For each kind of task, how many attempts succeeded and how long they worked.
    durations: [(u64, u64); 3],
}

impl AttemptState {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed(_) => "failed",
            Self::Killed => "killed",
            Self::Lost => "lost",
        }
    }
}

impl Bar {
    pub(super) fn new(task: TaskId, start_ms: u64, backup: bool) -> Self {
        let slot_ms = (task.kind != TaskKind::Reduce).then_some(start_ms);
        Self { task, start_ms, slot_ms, end_ms: start_ms, backup, state: AttemptState::Running }
    }

    pub fn work_ms(&self) -> u64 {
        self.slot_ms.map_or(0, |slot_ms| self.end_ms.saturating_sub(slot_ms))
    }

    /// Bars compete only within their class, so that a flood of one sort hides no other. The lowest ranks stay.
    fn class_and_rank(&self) -> ((u8, TaskKind), Reverse<u64>) {
        let (class, rank) = match self.state {
            AttemptState::Failed(_) => (0, self.end_ms),
            AttemptState::Lost => (1, self.end_ms),
            _ if self.backup => (2, self.end_ms),
            _ => (3, self.work_ms()),
        };
        ((class, self.task.kind), Reverse(rank))
    }
}

impl AttemptChart {
    pub fn is_straggler(&self, bar: &Bar) -> bool {
        let (count, total_ms) = self.durations[bar.task.kind as usize];
        let is_slow = |mean_ms| bar.work_ms() > mean_ms * STRAGGLER_FACTOR + STRAGGLER_MARGIN_MS;
        bar.state != AttemptState::Lost && total_ms.checked_div(count).is_some_and(is_slow)
    }

    pub fn stands_out(&self, bar: &Bar) -> bool {
        bar.backup || matches!(bar.state, AttemptState::Failed(_) | AttemptState::Lost) || self.is_straggler(bar)
    }

    pub(super) fn add(&mut self, node: String, bar: Bar) {
        if bar.state == AttemptState::Succeeded {
            let (count, total_ms) = &mut self.durations[bar.task.kind as usize];
            (*count, *total_ms) = (*count + 1, *total_ms + bar.work_ms());
        }
        let lane = self.lanes.entry(node).or_default();
        let intervals = if bar.task.kind == TaskKind::Reduce { &mut lane.reducing } else { &mut lane.mapping };
        if let Some(slot_ms) = bar.slot_ms {
            cover(intervals, slot_ms..bar.end_ms.max(slot_ms));
        }
        lane.attempts += 1;
        lane.bars.push(bar);
        self.bars += 1;
        if self.bars > MAX_BARS {
            self.thin();
        }
    }

    /// If any bars have been dropped, drops those added since by the same rule.
    pub(super) fn settle(&mut self) {
        if self.thinned {
            self.thin();
        }
    }

    fn thin(&mut self) {
        let mut lanes: Vec<_> = self.lanes.values_mut().collect();
        let mut all = Vec::with_capacity(self.bars);
        for (index, lane) in lanes.iter_mut().enumerate() {
            all.extend(std::mem::take(&mut lane.bars).into_iter().map(|bar| (index, bar)));
        }
        all.sort_by_key(|(_, bar)| bar.class_and_rank());
        let classes = all.chunk_by(|(_, a), (_, b)| a.class_and_rank().0 == b.class_and_rank().0);
        self.bars = 0;
        for (index, bar) in classes.flat_map(|class| class.iter().take(KEPT_PER_CLASS)) {
            lanes[*index].bars.push(bar.clone());
            self.bars += 1;
        }
        self.thinned = true;
    }
}

/// Adds an interval, and joins those that overlap or, if there are too many, are closest.
fn cover(intervals: &mut Vec<Range<u64>>, interval: Range<u64>) {
    intervals.insert(intervals.partition_point(|other| other.start < interval.start), interval);
    while let Some((pause_ms, next)) =
        (1..intervals.len()).map(|next| (intervals[next].start.saturating_sub(intervals[next - 1].end), next)).min()
        && (pause_ms == 0 || intervals.len() > MAX_INTERVALS)
    {
        let joined = intervals.remove(next);
        intervals[next - 1].end = intervals[next - 1].end.max(joined.end);
    }
}
