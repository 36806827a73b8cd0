//! What compaction may do while nodes are away or full.

use super::*;

#[test]
fn a_chunk_is_not_rewritten_with_fewer_copies_while_its_node_may_return() {
    let mut cluster = Scenario::with_racks("aaa");
    let before = cluster.put("/before", &[0, 1, 2]);
    cluster.pass(SECOND);
    cluster.nodes[2].is_running = false;
    cluster.pass(11 * SECOND);
    let since = cluster.put("/since", &[0, 1]);
    let movable = |Scenario { leader, log, .. }: &Scenario| {
        [before, since].map(|chunk| leader.can_rewrite(log.machine(), chunk, leader.nodes_with_space_for(1)))
    };
    assert_eq!(movable(&cluster), [false, true]);
    cluster.pass(60 * SECOND);
    assert_eq!(movable(&cluster), [true, true]);
}

#[test]
fn new_chunks_shrink_once_too_few_nodes_have_space_for_whole_ones() {
    let mut cluster = Scenario::with_racks("aaaa");
    for (node, free_mib, max_mib) in [(0, 0, 64), (1, 10, 5), (2, 0, 1)] {
        cluster.nodes[node].node_info.free_bytes = free_mib << 20;
        cluster.pass(SECOND);
        assert_eq!(cluster.leader.max_rewrite_bytes(cluster.log.machine()), max_mib << 20);
    }
}
