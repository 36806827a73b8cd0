//! Runs the simulation over a range of seeds, and checks the simulation itself.

use super::run;
use crate::simulation::seeds;

#[test]
fn jobs_survive_their_seeds() {
    let faults =
        ["leader fell ahead of its log", "node gone for good", "declared dead", "damaged output", "fetch failure"];
    let outcomes = ["rejected entry", "job failed", "job killed", "job with backups", "job with losses"];
    seeds::sweep(
        run,
        &[
            &faults[..],
            &outcomes,
            &["output in a bucket", "bucket cleaned after a failure", "leader fell amid its work in a bucket"],
            &[
                "merge",
                "merge of kept outputs",
                "merge cut short",
                "merge found damage",
                "output of an earlier job read",
            ],
            &["clean stop", "drain", "leader fell amid a submission", "unchanged stage", "changed stage"],
        ]
        .concat(),
    );
}

#[test]
fn a_jobs_seed_replays_exactly() {
    seeds::check_replay(run);
}
