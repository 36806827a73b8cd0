//! The order in which a chunk passes through its nodes.

use chunkmill_dfs_state::NodeAddress;

/// Puts the writer's own node first and its rack next, and keeps each rack's nodes together, so that the bytes enter it
/// once. Beyond that the order is by name. A writer has several chunks in flight, and if they took different ways
/// through the same nodes, each node's link would have several senders, which lose packets to each other.
pub(crate) fn order_chain(writer: &str, nodes: &mut [NodeAddress]) {
    let own_rack = nodes.iter().find(|node| node.name == writer).map(|node| node.rack.clone());
    let distance = |node: &NodeAddress| (node.name != writer, Some(&node.rack) != own_rack.as_ref());
    nodes.sort_by(|a, b| (distance(a), &a.rack, &a.name).cmp(&(distance(b), &b.rack, &b.name)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_nodes_make_the_same_chain_which_enters_each_rack_once() {
        let node = |(name, rack): (&str, &str)| NodeAddress::new(name, rack, ([127, 0, 0, 1], 1).into());
        let mut nodes = [("a", "west"), ("b", "east"), ("c", "west"), ("d", "east")].map(node);
        for (writer, order) in [("ada", ["b", "d", "a", "c"]), ("c", ["c", "a", "b", "d"])].repeat(4) {
            nodes.rotate_left(1);
            order_chain(writer, &mut nodes);
            assert_eq!(nodes.each_ref().map(|node| node.name.as_str()), order);
        }
    }
}
