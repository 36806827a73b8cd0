//! Chooses the nodes that are to keep a copy of the metadata.

use chunkmill_dfs_state::NodeAddress;

/// How many nodes keep a copy.
const COPIES: usize = 3;

/// What the leader knows of a node's copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum MetadataCopyState {
    #[default]
    Unknown,
    Nothing,
    /// The leader's state includes everything in the copy.
    Superseded,
    /// It has changes that the leader lacks.
    Newer,
    /// The leader is keeping it up to date.
    Current,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum CopyAssignment {
    /// The node keeps whatever it has.
    #[default]
    None,
    Hold,
    Discard,
}

/// A live node.
pub(crate) struct CopyCandidate<'a> {
    pub node: &'a NodeAddress,
    pub state: MetadataCopyState,
    pub assignment: CopyAssignment,
    pub is_failing: bool,
    pub is_leaving: bool,
    /// The node is on the same machine as a master, so one failure could take both.
    pub is_beside_master: bool,
}

/// Returns each node's assignment, in the same order.
pub(crate) fn assign(nodes: &[CopyCandidate]) -> Vec<CopyAssignment> {
    // A leader whose own log may be stale starts no new copies, since a recovery could take them for the latest.
    let may_recruit = nodes
        .iter()
        .all(|it| it.state != MetadataCopyState::Newer && (it.state != MetadataCopyState::Unknown || it.is_failing));
    let is_eligible = |it: &CopyCandidate| match it.state {
        MetadataCopyState::Superseded | MetadataCopyState::Current => true,
        MetadataCopyState::Nothing => may_recruit || it.assignment == CopyAssignment::Hold,
        MetadataCopyState::Unknown | MetadataCopyState::Newer => false,
    };
    let mut chosen: Vec<usize> = Vec::new();
    while chosen.len() < COPIES {
        let drawbacks = |&index: &usize| {
            let it = &nodes[index];
            let shares_rack = chosen.iter().any(|&other| nodes[other].node.rack == it.node.rack);
            let is_new = (it.assignment != CopyAssignment::Hold, it.state == MetadataCopyState::Nothing);
            (it.is_failing, it.is_leaving, it.is_beside_master, shares_rack, is_new)
        };
        let others = (0..nodes.len()).filter(|index| is_eligible(&nodes[*index]) && !chosen.contains(index));
        let Some(best) = others.min_by_key(drawbacks) else { break };
        chosen.push(best);
    }
    let is_replaced =
        chosen.len() == COPIES && chosen.iter().all(|&index| nodes[index].state == MetadataCopyState::Current);
    let assignment = |(index, it): (usize, &CopyCandidate)| match it.state {
        _ if chosen.contains(&index) => CopyAssignment::Hold,
        MetadataCopyState::Superseded if is_replaced => CopyAssignment::Discard,
        _ => CopyAssignment::None,
    };
    nodes.iter().enumerate().map(assignment).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each node is written as a letter for its rack, a letter for its copy's state, and any of the flags `h` (holder),
    /// `f` (failing), `l` (leaving) and `m` (beside a master).
    fn assignments(nodes: &str) -> String {
        let words = Vec::from_iter(nodes.split(' '));
        let addresses = Vec::from_iter(words.iter().map(|it| NodeAddress::new("", &it[..1], ([0; 4], 0).into())));
        let candidates = words.iter().zip(&addresses).map(|(word, node)| CopyCandidate {
            node,
            state: match &word[1..2] {
                "?" => MetadataCopyState::Unknown,
                "-" => MetadataCopyState::Nothing,
                "<" => MetadataCopyState::Superseded,
                ">" => MetadataCopyState::Newer,
                _ => MetadataCopyState::Current,
            },
            assignment: if word.contains('h') { CopyAssignment::Hold } else { CopyAssignment::None },
            is_failing: word.contains('f'),
            is_leaving: word.contains('l'),
            is_beside_master: word.contains('m'),
        });
        let letter = |assignment| match assignment {
            CopyAssignment::None => '.',
            CopyAssignment::Hold => 'H',
            CopyAssignment::Discard => 'D',
        };
        assign(&Vec::from_iter(candidates)).into_iter().map(letter).collect()
    }

    #[test]
    fn three_nodes_are_chosen_away_from_the_masters_and_across_racks() {
        assert_eq!(assignments("A-m"), "H");
        assert_eq!(assignments("A-m A- A- A-"), ".HHH");
        assert_eq!(assignments("A- A- A- B- C-"), "H..HH");
        assert_eq!(assignments("A- A< A=h A- A=h"), ".HH.H");
    }

    #[test]
    fn a_copy_is_discarded_only_once_three_others_are_current() {
        assert_eq!(assignments("A=hl A=h A=h A-"), ".HHH");
        assert_eq!(assignments("A<f A=h A=h A-h"), ".HHH");
        assert_eq!(assignments("A<f A=h A=h A=h"), "DHHH");
    }

    #[test]
    fn no_copy_is_started_while_a_node_has_or_may_have_a_newer_one() {
        assert_eq!(assignments("A> A- A- A-"), "....");
        assert_eq!(assignments("A? A- A< A-"), "..H.");
        assert_eq!(assignments("A?f A- A- A-"), ".HHH");
        assert_eq!(assignments("A> A=h A=h A=h"), ".HHH");
    }
}
