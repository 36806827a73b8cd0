//! Runs the simulation over a range of seeds. `tests/planted` checks that it notices bugs in the product.

use super::run;
use crate::simulation::seeds;

#[test]
fn storage_survives_its_seeds() {
    let repairs = ["trim", "orphan deleted", "quarantined deleted", "failed copy", "lost disk", "drained", "balanced"];
    let masters = ["repeated request", "deposed reply", "restore", "old copy", "release"];
    let compaction =
        ["pack", "append", "spare write", "compacted again", "failed compaction", "backup older than a compaction"];
    let search = ["adopted in safe mode", "adopted after release", "discarded", "search ended"];
    let quotas = ["write over quota", "pack over quota", "move or copy over quota"];
    seeds::sweep(run, &[&repairs[..], &masters, &compaction, &search, &quotas].concat());
}

#[test]
fn a_storage_seed_replays_exactly() {
    seeds::check_replay(run);
}
