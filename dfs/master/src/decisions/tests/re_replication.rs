//! When replicas are made again, in what order and how fast.

use chunkmill_dfs_protocol::{NodeCommand, ReplicaState};

use super::{SECOND, Scenario};

#[test]
fn a_lost_node_is_replaced_after_the_wait_and_trimmed_if_it_returns() {
    let mut cluster = Scenario::with_racks("aaabb");
    let chunk = cluster.put("/file", &[0, 1, 3]);
    cluster.pass(SECOND);
    cluster.nodes[3].is_running = false;
    cluster.pass(55 * SECOND);
    assert_eq!(cluster.commands, []);
    cluster.pass(10 * SECOND);
    assert_eq!(cluster.holders(chunk), [0, 1, 4], "the copy keeps the second rack");
    cluster.nodes[3].is_running = true;
    cluster.pass(5 * SECOND);
    assert_eq!((cluster.holders(chunk).len(), cluster.deletions().len()), (3, 1));
}

#[test]
fn a_chunk_down_to_one_copy_does_not_wait() {
    let mut cluster = Scenario::with_racks("aaaaa");
    let chunk = cluster.put("/file", &[0, 1, 2]);
    cluster.pass(SECOND);
    (cluster.nodes[0].is_running, cluster.nodes[1].is_running) = (false, false);
    cluster.pass(15 * SECOND);
    assert_eq!(cluster.holders(chunk).len(), 2);
}

#[test]
fn repair_is_throttled_and_takes_the_scarcest_first() {
    let mut cluster = Scenario::with_racks("aaa");
    let mut chunks: Vec<_> = (0..100).map(|number| cluster.put(&format!("/{number}"), &[0, 1])).collect();
    let scarce = cluster.put("/scarce", &[0]);
    cluster.elect();
    cluster.copies_hang = true;
    cluster.pass(10 * SECOND);
    assert!(cluster.nodes.iter().all(|node| node.copying.len() <= 16));
    assert!(cluster.nodes.iter().any(|node| node.copying.contains(&scarce)));
    cluster.copies_hang = false;
    cluster.pass(10 * SECOND);
    chunks.push(scarce);
    assert!(chunks.iter().all(|chunk| cluster.holders(*chunk) == [0, 1, 2]));
    assert_eq!(cluster.commands.len(), 102);
}

#[test]
fn the_work_of_repair_is_spread_over_all_nodes() {
    let mut cluster = Scenario::with_racks("aaaaaaaaa");
    for number in 0..160 {
        cluster.put(&format!("/{number}"), &[8, number % 8, (number + 3) % 8]);
    }
    cluster.pass(SECOND);
    cluster.nodes[8].is_running = false;
    cluster.pass(70 * SECOND);
    let (mut taken, mut given) = ([0; 8], [0; 8]);
    for (node, command) in &cluster.commands {
        let NodeCommand::Copy { sources, .. } = command else { panic!("{command:?} is no repair") };
        taken[*node] += 1;
        given[usize::from(sources[0].address.port())] += 1;
    }
    assert_eq!(taken.iter().sum::<u32>(), 160);
    assert!(taken.iter().chain(&given).all(|copies| (8..=32).contains(copies)), "{taken:?} {given:?}");
}

#[test]
fn a_quarantined_replica_is_replaced_in_place_and_never_the_first_source() {
    let mut cluster = Scenario::with_racks("aaa");
    let chunk = cluster.put("/file", &[0, 1, 2]);
    cluster.note(0, chunk, ReplicaState::Quarantined);
    cluster.pass(3 * SECOND);
    assert!(matches!(&cluster.commands[..], [(0, NodeCommand::Copy { sources, .. })] if sources[0].name != "node-0"));
    assert_eq!(cluster.holders(chunk), [0, 1, 2]);
}

#[test]
fn copies_that_keep_failing_are_tried_less_and_less() {
    let mut cluster = Scenario::with_racks("aaa");
    let chunk = cluster.put("/file", &[0, 1, 2]);
    (0..3).for_each(|node| cluster.note(node, chunk, ReplicaState::Quarantined));
    cluster.pass(120 * SECOND);
    assert!((3..=12).contains(&cluster.commands.len()), "{} attempts", cluster.commands.len());
    assert_eq!(cluster.deletions(), []);
}

#[test]
fn a_copy_that_never_ends_is_given_to_another_node() {
    let mut cluster = Scenario::with_racks("aaaa");
    cluster.put("/file", &[0, 1]);
    cluster.copies_hang = true;
    cluster.pass(2 * SECOND);
    let (stuck, _) = cluster.commands[0];
    cluster.nodes[stuck].node_info.free_bytes = 0;
    cluster.pass(125 * SECOND);
    assert_eq!(cluster.commands.len(), 2);
}

#[test]
fn chunks_spread_to_a_rack_that_appears_later() {
    let mut cluster = Scenario::with_racks("aaab");
    cluster.nodes[3].is_running = false;
    cluster.pass(15 * SECOND);
    let chunk = cluster.put("/file", &[0, 1, 2]);
    cluster.pass(SECOND);
    cluster.restart(3);
    cluster.pass(5 * SECOND);
    assert!(matches!(cluster.holders(chunk)[..], [_, _, 3]));
}

#[test]
fn a_copy_to_the_second_rack_is_started_again_if_its_node_dies() {
    let mut cluster = Scenario::with_racks("aaabb");
    cluster.copies_hang = true;
    let chunk = cluster.put("/file", &[0, 1, 2]);
    cluster.pass(2 * SECOND);
    let (chosen, _) = cluster.commands[0];
    cluster.restart(0);
    cluster.pass(2 * SECOND);
    (cluster.nodes[chosen].is_running, cluster.copies_hang) = (false, false);
    cluster.pass(20 * SECOND);
    assert!(matches!(cluster.holders(chunk)[..], [_, _, 3 | 4]));
}

/// More chunks than the leader looks at again in five seconds.
fn put_many_chunks(cluster: &mut Scenario, nodes: &[usize]) {
    for number in 0..24_000 {
        cluster.put(&format!("/crowd/{number}"), nodes);
        if number % 2000 == 0 {
            cluster.pass(SECOND);
        }
    }
    cluster.pass(2 * SECOND);
}

#[test]
fn a_failed_copy_is_tried_again_without_waiting_behind_the_chunks_of_an_absent_node() {
    let mut cluster = Scenario::with_racks("aaaa");
    put_many_chunks(&mut cluster, &[0, 1, 3]);
    let chunk = cluster.put("/file", &[0, 1, 2]);
    cluster.nodes[3].is_running = false;
    cluster.pass(11 * SECOND);
    (0..3).for_each(|node| cluster.note(node, chunk, ReplicaState::Quarantined));
    cluster.pass(8 * SECOND);
    assert!(cluster.commands.len() >= 4, "{} attempts", cluster.commands.len());
}

#[test]
fn a_node_that_arrives_takes_the_scarcest_chunk_soon_however_many_are_short() {
    let mut cluster = Scenario::with_racks("aaa");
    cluster.nodes[2].is_running = false;
    cluster.nodes[1].node_info.free_bytes = 0;
    cluster.pass(11 * SECOND);
    put_many_chunks(&mut cluster, &[0, 1]);
    let scarcest = cluster.put("/file", &[0]);
    cluster.pass(SECOND);
    cluster.restart(2);
    cluster.pass(2 * SECOND);
    assert_eq!(cluster.holders(scarcest), [0, 2]);
}
