//! Which nodes a client avoids after they have failed it. It does no I/O and is told the time.

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use chunkmill_common::task::lock;
use chunkmill_dfs_protocol::ticket::BadTicket;
use chunkmill_dfs_protocol::transfer::ChainFault;

/// How long a node is avoided. After this, the master will have noticed a dead node itself.
const SUSPECT_FOR: Duration = Duration::from_secs(10);

/// Nodes that have just failed for one chunk, so that the following chunks can avoid them.
#[derive(Debug, Default)]
pub(crate) struct SuspectNodes(Mutex<HashMap<String, Instant>>);

impl SuspectNodes {
    pub fn add(&self, node: &str, now: Instant) {
        lock(&self.0).insert(node.to_owned(), now);
    }

    pub fn current(&self, now: Instant) -> BTreeSet<String> {
        let mut suspects = lock(&self.0);
        suspects.retain(|_, since| now.saturating_duration_since(*since) < SUSPECT_FOR);
        suspects.keys().cloned().collect()
    }
}

/// The nodes that one chunk's next chain must leave out, given how its earlier chains broke.
///
/// A broken link does not show which end is at fault. The receiver is left out first. If the same sender then fails to
/// reach another node, the sender is left out instead, and its receivers are used again.
pub(crate) fn nodes_to_exclude(faults: &[ChainFault]) -> BTreeSet<String> {
    let is_bad_sender = |sender: &str, receiver: &str| {
        faults.iter().any(
            |fault| matches!(fault, ChainFault::Link { from: Some(from), to, .. } if from == sender && to != receiver),
        )
    };
    let excluded = faults.iter().filter_map(|fault| match fault {
        ChainFault::Node { node, .. } => Some(node),
        ChainFault::Link { from: Some(from), to, .. } if is_bad_sender(from, to) => Some(from),
        ChainFault::Link { to, .. } => Some(to),
        ChainFault::Refused { why: BadTicket::Expired, .. } => None,
        ChainFault::Refused { node, .. } => Some(node),
    });
    excluded.cloned().collect()
}

#[cfg(test)]
mod tests {
    use chunkmill_dfs_protocol::transfer::LinkError;

    use super::*;

    fn excluded(links: &[(Option<&str>, &str)]) -> Vec<String> {
        let fault = |&(from, to): &(Option<&str>, &str)| ChainFault::Link {
            from: from.map(Into::into),
            to: to.into(),
            cause: LinkError::ChecksumMismatch,
        };
        nodes_to_exclude(&Vec::from_iter(links.iter().map(fault))).into_iter().collect()
    }

    #[test]
    fn each_end_of_a_bad_link_is_avoided_in_turn() {
        assert_eq!(excluded(&[(Some("a"), "b")]), ["b"]);
        assert_eq!(excluded(&[(Some("a"), "b"), (Some("a"), "c")]), ["a"]);
        assert_eq!(excluded(&[(Some("a"), "b"), (Some("a"), "c"), (Some("d"), "b")]), ["a", "b"]);
        assert_eq!(excluded(&[(None, "b"), (None, "c")]), ["b", "c"]);
    }

    #[test]
    fn suspicion_wears_off() {
        let (suspects, start) = (SuspectNodes::default(), Instant::now());
        suspects.add("a", start);
        assert!(suspects.current(start + SUSPECT_FOR / 2).contains("a"));
        assert!(suspects.current(start + SUSPECT_FOR).is_empty());
    }
}
