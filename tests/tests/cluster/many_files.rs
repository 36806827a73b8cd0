//! The benchmark of a master with many files, at a small size. It checks what it is served as it goes.

use chunkmill_tests::many_files::{self, Shape};

#[test]
fn a_master_restarts_lists_removes_and_spreads_repair_over_all_nodes() {
    let (_, repair) = many_files::measure(Shape { files: 6000, nodes: 12 });
    let fair = repair.lost_replicas / 11;
    let shares = repair.taken.into_iter().chain(repair.given);
    assert!(shares.into_iter().all(|share| (fair / 2..fair * 2).contains(&share)), "{repair:?}");
}

#[test]
fn a_job_reads_every_one_of_more_files_than_one_entry_pins() {
    assert!(many_files::measure_job(6000).job_seconds > 0.0);
}
