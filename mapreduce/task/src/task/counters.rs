//! A task's counters.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};

use crate::limits::MAX_COUNTERS;
use crate::protocol::Counters;

/// A counter that is quick to add to. The job's report has its sum over all tasks, each counted once.
#[derive(Clone, Debug, Default)]
pub struct Counter(Arc<Total>);

#[derive(Debug, Default)]
struct Total {
    value: AtomicI64,
    has_overflowed: AtomicBool,
}

impl Counter {
    /// Adds `amount`, which may be negative. A sum that does not fit in 64 bits fails the job.
    #[inline]
    pub fn add(&self, amount: i64) {
        if self.0.value.fetch_add(amount, Relaxed).checked_add(amount).is_none() {
            self.overflow();
        }
    }

    #[cold]
    pub(crate) fn overflow(&self) {
        self.0.has_overflowed.store(true, Relaxed);
    }
}

/// One of the engine's counters, which has a single writer and so needs no locked instruction.
pub(crate) struct EngineCounter(pub(super) Counter);

impl EngineCounter {
    #[inline]
    pub fn add(&mut self, amount: usize) {
        self.0.0.value.store(self.0.0.value.load(Relaxed).wrapping_add(amount as i64), Relaxed);
    }

    pub fn get(&self) -> usize {
        self.0.0.value.load(Relaxed) as usize
    }
}

#[derive(Default)]
pub(super) struct CounterRegistry {
    groups: BTreeMap<String, BTreeMap<String, Counter>>,
    count: usize,
}

impl CounterRegistry {
    /// `None` if that would make too many.
    pub fn find(&mut self, group: &str, name: &str) -> Option<&Counter> {
        if !self.groups.get(group).is_some_and(|names| names.contains_key(name)) {
            if self.count == MAX_COUNTERS {
                return None;
            }
            self.count += 1;
            self.groups.entry(group.into()).or_default().insert(name.into(), Counter::default());
        }
        self.groups.get(group)?.get(name)
    }

    /// The group and name of a counter whose sum has not fitted.
    pub fn overflowed(&self) -> Option<(&str, &str)> {
        self.groups.iter().find_map(|(group, names)| {
            let (name, _) = names.iter().find(|(_, counter)| counter.0.has_overflowed.load(Relaxed))?;
            Some((group.as_str(), name.as_str()))
        })
    }

    pub fn totals(&self) -> Counters {
        let totals = |names: &BTreeMap<String, Counter>| {
            names.iter().map(|(name, counter)| (name.clone(), counter.0.value.load(Relaxed))).collect()
        };
        self.groups.iter().map(|(group, names)| (group.clone(), totals(names))).collect()
    }
}
