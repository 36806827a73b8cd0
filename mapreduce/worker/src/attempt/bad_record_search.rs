//! Finds the records on which a task's code fails, by choosing the input of each next run. It does no I/O.
//!
//! A Rust task reports which record it was on, and a record on which it fails twice is bad. A script reads ahead, so
//! the range in which it failed is halved until one record is left, on which it must also fail twice. After each bad
//! record a trial run, whose output is thrown away, goes on from there. So a split is read about three times however
//! many bad records it has.
//!
//! When no record may be skipped, the search only finds one for the error message. It then also serves a script that
//! needs earlier records, such as a header: the bad record is the last one that the script must be fed for it to fail.

use std::ops::Range;

use chunkmill_task::protocol::{Phase, Position, Selection};

/// The search gives up when this many failures have not repeated.
const MAX_TRANSIENT_FAILURES: u32 = 3;

#[derive(Debug)]
pub struct BadRecordSearch {
    /// How many records may be skipped.
    budget: u64,
    skip: Vec<u64>,
    /// The record at which the present trial scan began. `None` is the real run, whose output counts.
    scan_start: Option<u64>,
    state: SearchState,
    transient_failures: u32,
    /// The script failed when it had been fed the records before this one.
    fed: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum SearchState {
    /// Running to the end of the input. `suspect` is the record on which the run before failed.
    Scanning { suspect: Option<u64> },
    /// Running a script on no records. If it fails even so, no record is the cause.
    Baseline(Range<u64>),
    /// Running a script on the first half of this range.
    Halving(Range<u64>),
    /// Running a script that fails on empty input on the first record alone.
    FirstRecord,
    /// Running a script on all records up to the middle of this range.
    HalvingPrefixes(Range<u64>),
    /// Running a script on all records before this one. If it fails even so, an earlier one is the cause.
    Preceding(u64),
    /// Running a script again on the one record that is left, on which it has failed this often.
    Confirming { record: u64, failures: u32 },
}

/// What follows a run.
#[derive(Debug, PartialEq, Eq)]
pub enum SearchStep {
    /// Run again, as [`BadRecordSearch::selection`] says.
    RunAgain,
    /// The real run went through.
    Done,
    /// No single record causes the failure.
    NoBadRecord,
    /// The last run failed on a bad record, and no more may be skipped.
    OverBudget,
}

impl BadRecordSearch {
    pub fn new(budget: u64) -> Self {
        Self {
            budget,
            skip: Vec::new(),
            scan_start: None,
            state: SearchState::Scanning { suspect: None },
            transient_failures: 0,
            fed: 0,
        }
    }

    /// The records that the next run is given.
    pub fn selection(&self) -> Selection {
        let trial = match &self.state {
            SearchState::Scanning { .. } => self.scan_start.map(|start| start..u64::MAX),
            SearchState::Baseline(_) => Some(0..0),
            SearchState::Halving(range) => Some(range.start..middle(range)),
            SearchState::FirstRecord => Some(0..1),
            SearchState::HalvingPrefixes(range) => Some(0..middle(range)),
            SearchState::Preceding(record) => Some(0..*record),
            SearchState::Confirming { record, .. } if self.only_reports() => Some(0..record + 1),
            SearchState::Confirming { record, .. } => Some(*record..record + 1),
        };
        Selection { careful: true, trial, skip: self.skip.clone(), skip_file_splits: Vec::new() }
    }

    pub fn on_success(&mut self) -> SearchStep {
        match self.state.clone() {
            SearchState::Scanning { .. } if self.scan_start.is_none() => return SearchStep::Done,
            SearchState::Scanning { .. } => {
                (self.scan_start, self.state) = (None, SearchState::Scanning { suspect: None })
            }
            SearchState::Baseline(range) => self.narrow(range, SearchState::Halving),
            SearchState::Halving(range) => self.narrow(middle(&range)..range.end, SearchState::Halving),
            SearchState::FirstRecord => self.narrow(1..self.fed, SearchState::HalvingPrefixes),
            SearchState::HalvingPrefixes(range) => self.narrow(middle(&range)..range.end, SearchState::HalvingPrefixes),
            SearchState::Preceding(record) => self.state = SearchState::Confirming { record, failures: 1 },
            SearchState::Confirming { record, failures: 0 } if self.only_reports() && record + 1 < self.fed => {
                self.narrow(record + 1..self.fed, SearchState::HalvingPrefixes);
            }
            SearchState::Confirming { .. } => return self.note_transient_failure(None),
        }
        SearchStep::RunAgain
    }

    pub fn on_failure(&mut self, position: &Position) -> SearchStep {
        let record = position.record;
        match (self.state.clone(), position.phase) {
            (SearchState::Baseline(_), Phase::Script) if self.only_reports() => self.state = SearchState::FirstRecord,
            (_, Phase::Engine | Phase::Block) | (SearchState::Baseline(_) | SearchState::FirstRecord, _) => {
                return SearchStep::NoBadRecord;
            }
            (SearchState::Scanning { suspect: None }, Phase::Record) => {
                self.state = SearchState::Scanning { suspect: Some(record) }
            }
            (SearchState::Scanning { suspect }, Phase::Record) if suspect == Some(record) => {
                return self.mark_bad(record);
            }
            (SearchState::Scanning { .. }, Phase::Record) => return self.note_transient_failure(Some(record)),
            (SearchState::Scanning { .. }, Phase::Script) => {
                let start = self.scan_start.unwrap_or(0);
                self.fed = record.max(start).saturating_add(1);
                self.state = SearchState::Baseline(start..self.fed);
            }
            (SearchState::Halving(range), _) => self.narrow(range.start..middle(&range), SearchState::Halving),
            (SearchState::HalvingPrefixes(range), _) => {
                self.narrow(range.start..middle(&range), SearchState::HalvingPrefixes)
            }
            (SearchState::Preceding(record), _) => self.narrow(0..record, SearchState::HalvingPrefixes),
            (SearchState::Confirming { record: record @ 1.., failures: 0 }, _) if self.only_reports() => {
                self.state = SearchState::Preceding(record)
            }
            (SearchState::Confirming { record, failures: 0 }, _) => {
                self.state = SearchState::Confirming { record, failures: 1 }
            }
            (SearchState::Confirming { record, .. }, _) => return self.mark_bad(record),
        }
        SearchStep::RunAgain
    }

    fn only_reports(&self) -> bool {
        self.budget == 0
    }

    fn narrow(&mut self, range: Range<u64>, halving: fn(Range<u64>) -> SearchState) {
        self.state = match range.end - range.start {
            0 | 1 => SearchState::Confirming { record: range.start, failures: 0 },
            _ => halving(range),
        };
    }

    fn note_transient_failure(&mut self, suspect: Option<u64>) -> SearchStep {
        self.transient_failures += 1;
        self.state = SearchState::Scanning { suspect };
        if self.transient_failures < MAX_TRANSIENT_FAILURES { SearchStep::RunAgain } else { SearchStep::NoBadRecord }
    }

    fn mark_bad(&mut self, record: u64) -> SearchStep {
        let Err(index) = self.skip.binary_search(&record) else { return SearchStep::NoBadRecord };
        if self.skip.len() as u64 >= self.budget {
            return SearchStep::OverBudget;
        }
        self.skip.insert(index, record);
        (self.scan_start, self.state) = (Some(record + 1), SearchState::Scanning { suspect: None });
        SearchStep::RunAgain
    }
}

fn middle(range: &Range<u64>) -> u64 {
    range.start.midpoint(range.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    const RECORDS: u64 = 1000;

    /// Searches with code that fails on the first of `bad` that it is given, having been fed `ahead` more.
    fn search(budget: u64, phase: Phase, ahead: u64, mut bad: impl FnMut(u64) -> bool) -> (SearchStep, Vec<u64>, u32) {
        let mut search = BadRecordSearch::new(budget);
        for runs in 1.. {
            let Selection { trial, skip, .. } = search.selection();
            let window = trial.map_or(0..RECORDS, |trial| trial.start..trial.end.min(RECORDS));
            let next = match window.clone().find(|record| !skip.contains(record) && bad(*record)) {
                Some(record) => {
                    let record = (record + ahead).min(window.end - 1);
                    search.on_failure(&Position {
                        phase,
                        record,
                        file_split: 0,
                        offset: 0,
                        key: Vec::new(),
                        element: Vec::new(),
                    })
                }
                None => search.on_success(),
            };
            if next != SearchStep::RunAgain {
                return (next, search.skip, runs);
            }
        }
        unreachable!()
    }

    #[test]
    fn exactly_the_bad_records_are_skipped() {
        let bad = [0, 1, 500, 998, 999];
        for (phase, ahead, most_runs) in [(Phase::Record, 0, 12), (Phase::Script, 300, 70)] {
            let (next, skipped, runs) = search(5, phase, ahead, |record| bad.contains(&record));
            assert_eq!((next, &skipped[..]), (SearchStep::Done, &bad[..]));
            assert!(runs <= most_runs, "{runs} runs");
            assert_eq!(search(4, phase, ahead, |record| bad.contains(&record)).0, SearchStep::OverBudget);
        }
    }

    #[test]
    fn a_script_that_needs_earlier_records_has_the_right_record_named() {
        let cases =
            [(1, true, true), (700, true, true), (700, false, true), (RECORDS - 1, false, true), (700, true, false)];
        for (bad, survives_no_input, needs_header) in cases {
            let mut search = BadRecordSearch::new(0);
            let last_fed = loop {
                let fed = search.selection().trial.unwrap_or(0..RECORDS);
                // One without a header dies on a record that repeats the first.
                let dies_on_input = if fed.start > 0 { needs_header } else { fed.contains(&bad) };
                let dies = if fed.is_empty() { !survives_no_input } else { dies_on_input };
                let position = Position {
                    phase: Phase::Script,
                    record: fed.end,
                    file_split: 0,
                    offset: 0,
                    key: Vec::new(),
                    element: Vec::new(),
                };
                match if dies { search.on_failure(&position) } else { search.on_success() } {
                    SearchStep::RunAgain => {}
                    next => break (next, fed.end - 1),
                }
            };
            assert_eq!(last_fed, (SearchStep::OverBudget, bad));
        }
    }

    #[test]
    fn a_record_that_fails_once_is_not_skipped() {
        for phase in [Phase::Record, Phase::Script] {
            let mut first = true;
            let (next, skipped, _) = search(5, phase, 0, |record| record == 7 && std::mem::take(&mut first));
            assert_eq!((next, skipped), (SearchStep::Done, vec![]));
        }
    }

    #[test]
    fn a_failure_in_the_engine_or_on_no_input_skips_nothing() {
        assert_eq!(search(5, Phase::Engine, 0, |record| record == 7), (SearchStep::NoBadRecord, vec![], 1));
        let mut search = BadRecordSearch::new(5);
        let always = Position {
            phase: Phase::Script,
            record: 40,
            file_split: 0,
            offset: 0,
            key: Vec::new(),
            element: Vec::new(),
        };
        assert_eq!(
            [search.on_failure(&always), search.on_failure(&always)],
            [SearchStep::RunAgain, SearchStep::NoBadRecord]
        );
    }
}
