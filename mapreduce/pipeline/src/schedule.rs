//! Decides which stage may start, from the outcomes so far. It does no I/O.

use crate::graph::StageGraph;
use crate::report::{StageOutcome, StageReport};

enum StageState {
    Waiting,
    Running,
    Ended(StageOutcome),
}

pub struct StageSchedule {
    graph: StageGraph,
    states: Vec<StageState>,
    free_slots: usize,
}

impl StageSchedule {
    pub fn new(graph: StageGraph, most_at_once: usize) -> Self {
        Self { states: graph.order.iter().map(|_| StageState::Waiting).collect(), graph, free_slots: most_at_once }
    }

    /// Picks a stage that may start now, and counts it as running.
    pub fn start_next(&mut self) -> Option<usize> {
        let is_ready =
            |&stage: &usize| matches!(self.states[stage], StageState::Waiting) && self.blocker(stage).is_none();
        let stage = self.graph.order.iter().copied().find(is_ready).filter(|_| self.free_slots > 0)?;
        self.states[stage] = StageState::Running;
        self.free_slots -= 1;
        Some(stage)
    }

    pub fn finish(&mut self, stage: usize, outcome: StageOutcome) {
        self.states[stage] = StageState::Ended(outcome);
        self.free_slots += 1;
    }

    /// The first stage that this one needs and whose output is not up to date.
    fn blocker(&self, stage: usize) -> Option<usize> {
        let is_up_to_date = |need: usize| matches!(&self.states[need], StageState::Ended(end) if end.is_up_to_date());
        self.graph.needs[stage].iter().copied().find(|&need| !is_up_to_date(need))
    }

    /// Called when nothing runs and nothing more will start. The reports are in the graph's order.
    pub fn into_reports(mut self, name_of: impl Fn(usize) -> String) -> Vec<StageReport> {
        let blockers = Vec::from_iter((0..self.states.len()).map(|stage| self.blocker(stage)));
        let report = |&stage: &usize| {
            let outcome = match (std::mem::replace(&mut self.states[stage], StageState::Waiting), blockers[stage]) {
                (StageState::Ended(outcome), _) => outcome,
                (_, Some(need)) => StageOutcome::Blocked { by: name_of(need) },
                (_, None) => StageOutcome::Cancelled,
            };
            StageReport { name: name_of(stage), outcome }
        };
        self.graph.order.iter().map(report).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::StageError;

    #[test]
    fn a_failure_holds_back_only_what_depends_on_it_and_few_run_at_once() {
        let graph = StageGraph { needs: vec![vec![], vec![], vec![], vec![0], vec![1, 2]], order: (0..5).collect() };
        let mut schedule = StageSchedule::new(graph, 2);
        assert_eq!([(); 3].map(|()| schedule.start_next()), [Some(0), Some(1), None]);
        for (stage, outcome, next) in [
            (0, StageOutcome::Failed(StageError::Job(Box::default())), Some(2)),
            (1, StageOutcome::Unchanged, None),
            (2, StageOutcome::Succeeded(Box::default()), Some(4)),
            (4, StageOutcome::Succeeded(Box::default()), None),
        ] {
            schedule.finish(stage, outcome);
            assert_eq!(schedule.start_next(), next);
        }
        let held = &schedule.into_reports(|stage| stage.to_string())[3];
        assert!(matches!(&held.outcome, StageOutcome::Blocked { by } if by == "0"), "{held:?}");
    }
}
