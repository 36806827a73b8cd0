//! A simulation's event queue.

use std::collections::BTreeMap;

/// Events in order of time and, within one millisecond, in the order in which they were added.
pub(super) struct EventQueue<E> {
    events: BTreeMap<(u64, u64), E>,
    /// How many have ever been added.
    pub added: u64,
}

impl<E> Default for EventQueue<E> {
    fn default() -> Self {
        Self { events: BTreeMap::new(), added: 0 }
    }
}

impl<E> EventQueue<E> {
    pub fn add(&mut self, time_ms: u64, event: E) {
        self.added += 1;
        self.events.insert((time_ms, self.added), event);
    }

    pub fn pop(&mut self) -> Option<(u64, E)> {
        self.events.pop_first().map(|((time_ms, _), event)| (time_ms, event))
    }

    pub fn retain(&mut self, keep: impl Fn(&E) -> bool) {
        self.events.retain(|_, event| keep(event));
    }
}
