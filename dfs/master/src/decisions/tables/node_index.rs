//! The two-byte name by which the leader's tables refer to a node.

/// A node's place in this leader's table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NodeIndex(pub(crate) u16);

impl From<NodeIndex> for usize {
    fn from(index: NodeIndex) -> Self {
        index.0.into()
    }
}
