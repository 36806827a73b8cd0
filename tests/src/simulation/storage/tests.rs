//! Runs the simulation over a range of seeds, and checks the simulation itself.

use super::{Bug, run, run_with};
use crate::simulation::seeds;

#[test]
fn storage_survives_its_seeds() {
    let repairs = ["trim", "orphan deleted", "quarantined deleted", "failed copy", "lost disk"];
    let masters = ["repeated request", "deposed reply", "restore", "old copy", "release"];
    seeds::sweep(run, &[&repairs[..], &masters, &["drained", "balanced"]].concat());
}

#[test]
fn a_storage_seed_replays_exactly() {
    seeds::check_replay(run);
}

#[test]
fn every_planted_bug_is_caught() {
    use Bug::*;
    let bugs =
        [RequestsHaveNoId, RestoreIsNotMarked, QuarantineIsNotReported, CopiesAreNotVerified, CrashLosesSealedReplica];
    seeds::check_caught(&bugs, run_with);
}
