//! Keeps track of a pipeline as it runs, and decides which stage may start. It does no I/O.

use serde::Serialize;

use super::plan::Plan;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Succeeded,
    Unchanged,
    Failed,
    #[default]
    NotRun,
}

/// How one stage ended. This is its entry in the JSON report.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Outcome {
    pub name: String,
    pub state: State,
    pub job: Option<String>,
    pub error: Option<String>,
    /// The same for people: what it did, or why it did not.
    #[serde(skip)]
    pub remark: String,
}

pub struct Board {
    plan: Plan,
    outcomes: Vec<Outcome>,
    started: Vec<bool>,
    free_places: usize,
}

impl Board {
    pub fn new(plan: Plan, names: impl Iterator<Item = String>, most_at_once: usize) -> Self {
        let outcomes: Vec<_> = names.map(|name| Outcome { name, ..Outcome::default() }).collect();
        Self { plan, started: vec![false; outcomes.len()], outcomes, free_places: most_at_once }
    }

    /// A stage that may start now, and is taken to have.
    pub fn start_next(&mut self) -> Option<usize> {
        let ready = |&stage: &usize| !self.started[stage] && self.awaited_by(stage).is_none();
        let stage = self.plan.order.iter().copied().find(ready).filter(|_| self.free_places > 0)?;
        self.started[stage] = true;
        self.free_places -= 1;
        Some(stage)
    }

    pub fn finish(&mut self, stage: usize, outcome: Outcome) {
        self.outcomes[stage] = outcome;
        self.free_places += 1;
    }

    fn awaited_by(&self, stage: usize) -> Option<&Outcome> {
        let mut needs = self.plan.needs[stage].iter().map(|&need| &self.outcomes[need]);
        needs.find(|need| !matches!(need.state, State::Succeeded | State::Unchanged))
    }

    /// In the order of the plan.
    pub fn outcomes(&self) -> Vec<Outcome> {
        let outcome = |&stage: &usize| match (self.awaited_by(stage), self.outcomes[stage].clone()) {
            (Some(need), outcome) => Outcome { remark: format!("waits for {}", need.name), ..outcome },
            (None, outcome) => outcome,
        };
        self.plan.order.iter().map(outcome).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_holds_back_only_what_depends_on_it_and_few_run_at_once() {
        let plan = Plan { needs: vec![vec![], vec![], vec![], vec![0], vec![1, 2]], order: (0..5).collect() };
        let mut board = Board::new(plan, (0..5).map(|stage| stage.to_string()), 2);
        assert_eq!([(); 3].map(|()| board.start_next()), [Some(0), Some(1), None]);
        for (stage, state, next) in [
            (0, State::Failed, Some(2)),
            (1, State::Unchanged, None),
            (2, State::Succeeded, Some(4)),
            (4, State::Succeeded, None),
        ] {
            board.finish(stage, Outcome { name: stage.to_string(), state, ..Outcome::default() });
            assert_eq!(board.start_next(), next);
        }
        let held = &board.outcomes()[3];
        assert_eq!((held.state, held.remark.as_str()), (State::NotRun, "waits for 0"));
    }
}
