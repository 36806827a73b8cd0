//! While the releases are mixed, every replica stays where it is.

use chunkmill_dfs_state::{Change, Removal};

use super::{SECOND, Scenario, at, name};

/// Node 0 has a replica that will be wanted elsewhere, another chunk has one too many, and a third is dead.
fn with_work_to_do() -> (Scenario, impl Fn(&Scenario) -> [usize; 3]) {
    let mut cluster = Scenario::with_racks("aaaaa");
    cluster.leader.note_release(cluster.now, &name(0), Some("0.1.0".to_owned()));
    cluster.nodes[0].is_running = false;
    let chunks = [("/short", &[0, 1, 2][..]), ("/excess", &[1, 2, 3, 4]), ("/removed", &[1, 2, 3])]
        .map(|(path, nodes)| cluster.put(path, nodes));
    cluster.change(Change::Remove { place: at("/removed"), removal: Removal::default().skip_trash(true) });
    (cluster, move |cluster: &Scenario| chunks.map(|chunk| cluster.holders(chunk).len()))
}

#[test]
fn nothing_is_repaired_trimmed_or_deleted_until_the_last_node_is_upgraded() {
    let (mut cluster, copies) = with_work_to_do();
    cluster.elect();
    cluster.leader.set_releases_known(false);
    cluster.pass(20 * SECOND);
    cluster.leader.set_releases_known(true);
    for _ in 0..200 {
        cluster.leader.note_release(cluster.now, &name(0), Some("0.1.0".to_owned()));
        cluster.pass(5 * SECOND);
    }
    assert_eq!((copies(&cluster), cluster.commands.len()), ([2, 4, 3], 0));

    cluster.nodes[0].is_running = true;
    cluster.restart(0);
    cluster.pass(5 * SECOND);
    assert_eq!((copies(&cluster), cluster.leader.other_releases()), ([3, 3, 0], vec![]));
}

#[test]
fn a_node_of_another_release_that_is_stopped_for_good_holds_nothing_up_for_ever() {
    let (mut cluster, copies) = with_work_to_do();
    cluster.pass(5 * SECOND);
    assert_eq!(copies(&cluster), [2, 4, 3]);
    cluster.pass(cluster.log.machine().settings().repair_after + 10 * SECOND);
    assert_eq!(copies(&cluster), [3, 3, 0]);
}
