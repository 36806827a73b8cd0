//! Finds the records on which a task's code dies, by choosing what each next run is given. It does no I/O.
//!
//! A Rust task says which record it was on, and one that it dies on twice is bad. A script reads ahead, so the range
//! in which it died is halved until one record is left, on which it must die twice too. After each find a trial goes
//! on from there, so a split is read about three times however many bad records it has.
//!
//! When no record may be skipped, the search only names one. It then also serves a script that needs what came before,
//! such as a header: the record is the one up to which the script must be fed to die.

use std::ops::Range;

use chunkmill_task::protocol::{Phase, Position, Selection};

/// How many deaths may fail to repeat before the attempt is given up as unlucky.
const MOST_FLUKES: u32 = 3;

#[derive(Debug)]
pub struct Hunt {
    budget: u64,
    skip: Vec<u64>,
    /// Where the present sweep began. `None` is the real run, whose output counts.
    sweep: Option<u64>,
    search: Search,
    flukes: u32,
    /// The script died on the records before this one.
    fed: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Search {
    /// Running the sweep, perhaps for the second time after a death on this record.
    Sweeping {
        suspect: Option<u64>,
    },
    /// Running a script on no records: if it dies even so, none is to blame.
    Baseline(Range<u64>),
    /// Running a script on the first half of this range.
    Halving(Range<u64>),
    /// Running a script that dies on no records on the first alone.
    FirstRecord,
    /// Running a script on all records up to the middle of this range.
    HalvingPrefixes(Range<u64>),
    /// Running a script on all records before this one. If it dies even so, an earlier one is to blame.
    Preceding(u64),
    Confirming {
        record: u64,
        deaths: u32,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Run again, as [`Hunt::selection`] says.
    Again,
    /// The real run went through.
    Done,
    /// No record is to blame.
    Blameless,
    /// The last run died on a bad record, and no more may be skipped.
    OverBudget,
}

impl Hunt {
    pub fn new(budget: u64) -> Self {
        Self { budget, skip: Vec::new(), sweep: None, search: Search::Sweeping { suspect: None }, flukes: 0, fed: 0 }
    }

    pub fn selection(&self) -> Selection {
        let trial = match &self.search {
            Search::Sweeping { .. } => self.sweep.map(|start| start..u64::MAX),
            Search::Baseline(_) => Some(0..0),
            Search::Halving(range) => Some(range.start..middle(range)),
            Search::FirstRecord => Some(0..1),
            Search::HalvingPrefixes(range) => Some(0..middle(range)),
            Search::Preceding(record) => Some(0..*record),
            Search::Confirming { record, .. } if self.only_names() => Some(0..record + 1),
            Search::Confirming { record, .. } => Some(*record..record + 1),
        };
        Selection { careful: true, trial, skip: self.skip.clone(), skip_file_splits: Vec::new() }
    }

    pub fn survived(&mut self) -> Verdict {
        match self.search.clone() {
            Search::Sweeping { .. } if self.sweep.is_none() => return Verdict::Done,
            Search::Sweeping { .. } => (self.sweep, self.search) = (None, Search::Sweeping { suspect: None }),
            Search::Baseline(range) => self.narrow(range, Search::Halving),
            Search::Halving(range) => self.narrow(middle(&range)..range.end, Search::Halving),
            Search::FirstRecord => self.narrow(1..self.fed, Search::HalvingPrefixes),
            Search::HalvingPrefixes(range) => self.narrow(middle(&range)..range.end, Search::HalvingPrefixes),
            Search::Preceding(record) => self.search = Search::Confirming { record, deaths: 1 },
            Search::Confirming { record, deaths: 0 } if self.only_names() && record + 1 < self.fed => {
                self.narrow(record + 1..self.fed, Search::HalvingPrefixes);
            }
            Search::Confirming { .. } => return self.fluke(None),
        }
        Verdict::Again
    }

    pub fn died(&mut self, position: &Position) -> Verdict {
        let record = position.record;
        match (self.search.clone(), position.phase) {
            (Search::Baseline(_), Phase::Script) if self.only_names() => self.search = Search::FirstRecord,
            (_, Phase::Engine | Phase::Block) | (Search::Baseline(_) | Search::FirstRecord, _) => {
                return Verdict::Blameless;
            }
            (Search::Sweeping { suspect: None }, Phase::Record) => {
                self.search = Search::Sweeping { suspect: Some(record) }
            }
            (Search::Sweeping { suspect }, Phase::Record) if suspect == Some(record) => return self.convict(record),
            (Search::Sweeping { .. }, Phase::Record) => return self.fluke(Some(record)),
            (Search::Sweeping { .. }, Phase::Script) => {
                let start = self.sweep.unwrap_or(0);
                self.fed = record.max(start).saturating_add(1);
                self.search = Search::Baseline(start..self.fed);
            }
            (Search::Halving(range), _) => self.narrow(range.start..middle(&range), Search::Halving),
            (Search::HalvingPrefixes(range), _) => self.narrow(range.start..middle(&range), Search::HalvingPrefixes),
            (Search::Preceding(record), _) => self.narrow(0..record, Search::HalvingPrefixes),
            (Search::Confirming { record: record @ 1.., deaths: 0 }, _) if self.only_names() => {
                self.search = Search::Preceding(record)
            }
            (Search::Confirming { record, deaths: 0 }, _) => self.search = Search::Confirming { record, deaths: 1 },
            (Search::Confirming { record, .. }, _) => return self.convict(record),
        }
        Verdict::Again
    }

    fn only_names(&self) -> bool {
        self.budget == 0
    }

    fn narrow(&mut self, range: Range<u64>, halving: fn(Range<u64>) -> Search) {
        self.search = match range.end - range.start {
            0 | 1 => Search::Confirming { record: range.start, deaths: 0 },
            _ => halving(range),
        };
    }

    fn fluke(&mut self, suspect: Option<u64>) -> Verdict {
        self.flukes += 1;
        self.search = Search::Sweeping { suspect };
        if self.flukes < MOST_FLUKES { Verdict::Again } else { Verdict::Blameless }
    }

    fn convict(&mut self, record: u64) -> Verdict {
        let Err(index) = self.skip.binary_search(&record) else { return Verdict::Blameless };
        if self.skip.len() as u64 >= self.budget {
            return Verdict::OverBudget;
        }
        self.skip.insert(index, record);
        (self.sweep, self.search) = (Some(record + 1), Search::Sweeping { suspect: None });
        Verdict::Again
    }
}

fn middle(range: &Range<u64>) -> u64 {
    range.start.midpoint(range.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    const RECORDS: u64 = 1000;

    /// Hunts through code that dies on the first of `bad` that it is given, having been fed `ahead` more.
    fn hunt(budget: u64, phase: Phase, ahead: u64, mut bad: impl FnMut(u64) -> bool) -> (Verdict, Vec<u64>, u32) {
        let mut hunt = Hunt::new(budget);
        for runs in 1.. {
            let Selection { trial, skip, .. } = hunt.selection();
            let window = trial.map_or(0..RECORDS, |trial| trial.start..trial.end.min(RECORDS));
            let verdict = match window.clone().find(|record| !skip.contains(record) && bad(*record)) {
                Some(record) => {
                    let record = (record + ahead).min(window.end - 1);
                    hunt.died(&Position { phase, record, file_split: 0, offset: 0, key: Vec::new() })
                }
                None => hunt.survived(),
            };
            if verdict != Verdict::Again {
                return (verdict, hunt.skip, runs);
            }
        }
        unreachable!()
    }

    #[test]
    fn exactly_the_bad_records_are_skipped() {
        let bad = [0, 1, 500, 998, 999];
        for (phase, ahead, most_runs) in [(Phase::Record, 0, 12), (Phase::Script, 300, 70)] {
            let (verdict, skipped, runs) = hunt(5, phase, ahead, |record| bad.contains(&record));
            assert_eq!((verdict, &skipped[..]), (Verdict::Done, &bad[..]));
            assert!(runs <= most_runs, "{runs} runs");
            assert_eq!(hunt(4, phase, ahead, |record| bad.contains(&record)).0, Verdict::OverBudget);
        }
    }

    #[test]
    fn a_script_that_needs_earlier_records_has_the_right_record_named() {
        let cases =
            [(1, true, true), (700, true, true), (700, false, true), (RECORDS - 1, false, true), (700, true, false)];
        for (bad, survives_no_input, needs_header) in cases {
            let mut hunt = Hunt::new(0);
            let last_fed = loop {
                let fed = hunt.selection().trial.unwrap_or(0..RECORDS);
                // One without a header dies on a record that repeats the first.
                let dies_on_input = if fed.start > 0 { needs_header } else { fed.contains(&bad) };
                let dies = if fed.is_empty() { !survives_no_input } else { dies_on_input };
                let position =
                    Position { phase: Phase::Script, record: fed.end, file_split: 0, offset: 0, key: Vec::new() };
                match if dies { hunt.died(&position) } else { hunt.survived() } {
                    Verdict::Again => {}
                    verdict => break (verdict, fed.end - 1),
                }
            };
            assert_eq!(last_fed, (Verdict::OverBudget, bad));
        }
    }

    #[test]
    fn a_record_that_fails_once_is_not_skipped() {
        for phase in [Phase::Record, Phase::Script] {
            let mut first = true;
            let (verdict, skipped, _) = hunt(5, phase, 0, |record| record == 7 && std::mem::take(&mut first));
            assert_eq!((verdict, skipped), (Verdict::Done, vec![]));
        }
    }

    #[test]
    fn a_death_in_the_engine_or_on_no_input_skips_nothing() {
        assert_eq!(hunt(5, Phase::Engine, 0, |record| record == 7), (Verdict::Blameless, vec![], 1));
        let mut hunt = Hunt::new(5);
        let always = Position { phase: Phase::Script, record: 40, file_split: 0, offset: 0, key: Vec::new() };
        assert_eq!([hunt.died(&always), hunt.died(&always)], [Verdict::Again, Verdict::Blameless]);
    }
}
