//! Evening out the nodes.

use chunkmill_dfs_state::AdminOperation;

use super::*;

fn filled(racks: &str, holders: &[usize]) -> (Scenario, Vec<ChunkId>) {
    let mut cluster = Scenario::with_racks(racks);
    let chunks = (0..60).map(|file| cluster.put(&format!("/{file}"), holders)).collect();
    cluster.pass(SECOND);
    cluster.apply(DfsCommand::Operate(AdminOperation::Balance));
    (cluster, chunks)
}

fn counts(cluster: &Scenario) -> Vec<usize> {
    cluster.nodes.iter().map(|node| node.good.len()).collect()
}

#[test]
fn new_nodes_get_their_share_through_a_change_of_leader() {
    let (mut cluster, chunks) = filled("aaaaa", &[0, 1, 2]);
    cluster.pass_guarding(3 * SECOND, &chunks);
    cluster.elect();
    cluster.pass_guarding(40 * SECOND, &chunks);
    assert!(counts(&cluster).iter().all(|count| (34..=38).contains(count)), "{:?}", counts(&cluster));
    assert_eq!((counts(&cluster).iter().sum(), cluster.log.machine().nodes().balancing()), (180usize, None));

    let commands = cluster.commands.len();
    cluster.apply(DfsCommand::Operate(AdminOperation::Balance));
    cluster.pass(5 * SECOND);
    assert_eq!(
        (cluster.commands.len(), cluster.log.machine().nodes().balancing()),
        (commands, None),
        "it is even already"
    );
}

#[test]
fn a_racks_only_node_keeps_a_copy_of_everything() {
    let (mut cluster, chunks) = filled("aabaa", &[0, 1, 2]);
    cluster.pass_guarding(40 * SECOND, &chunks);
    let counts = counts(&cluster);
    assert!(counts[2] == 60 && [0, 1, 3, 4].iter().all(|node| (24..=36).contains(&counts[*node])), "{counts:?}");
    let progress = cluster.leader.balance_progress(cluster.log.machine());
    assert_eq!(
        (progress.running, progress.moved_replicas as usize, progress.failed),
        (false, counts[3] + counts[4], 0)
    );
}

#[test]
fn a_small_disk_gets_a_small_share_and_a_leaving_node_none() {
    let (mut cluster, chunks) = filled("aaaaa", &[0, 1, 2]);
    cluster.nodes[3].node_info.free_bytes /= 3;
    cluster.apply(DfsCommand::Operate(AdminOperation::Drain(name(4))));
    cluster.pass_guarding(40 * SECOND, &chunks);
    assert!(matches!(counts(&cluster)[3..], [16..=19, 0]), "{:?}", counts(&cluster));
}

#[test]
fn chunks_that_are_smaller_than_their_files_headers_come_to_rest_too() {
    let mut cluster = Scenario::with_racks("aaaa");
    cluster.chunk_bytes = 3;
    let chunks: Vec<_> = (0..60).map(|file| cluster.put(&format!("/{file}"), &[0, 1, 2])).collect();
    cluster.apply(DfsCommand::Operate(AdminOperation::Balance));
    cluster.pass_guarding(40 * SECOND, &chunks);
    assert!(counts(&cluster).iter().all(|count| (43..=47).contains(count)), "{:?}", counts(&cluster));
    assert_eq!(cluster.log.machine().nodes().balancing(), None);
}
