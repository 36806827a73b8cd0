//! The tests that every simulation gets.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Summary;

const USUAL_SEEDS: Range<u64> = 0..300;

type Outcome = Result<Summary, String>;

/// `CHUNKMILL_SEEDS` is one seed, or `FIRST..END`.
fn chosen_seeds() -> Range<u64> {
    let Ok(text) = std::env::var("CHUNKMILL_SEEDS") else { return USUAL_SEEDS };
    let number =
        |text: &str| text.trim().parse::<u64>().expect("CHUNKMILL_SEEDS is a seed, or a range such as 0..100000");
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(first, end)| number(first)..number(end))
}

/// Runs the chosen seeds. With the default seeds, each of the `rare` events must happen in at least one run.
pub fn sweep(run: fn(u64) -> Outcome, rare: &[&str]) {
    let mut totals = BTreeMap::<&str, u64>::new();
    for (done, seed) in (1u64..).zip(chosen_seeds()) {
        let summary = std::panic::catch_unwind(|| run(seed)).unwrap_or_else(|_| panic!("seed {seed} panicked"));
        let summary = summary.unwrap_or_else(|broken| panic!("{broken}"));
        for (what, count) in summary.counts.into_iter().chain([("seeds", 1), ("events", summary.events)]) {
            *totals.entry(what).or_default() += count;
        }
        if done.is_multiple_of(5000) {
            println!("{done} seeds have passed");
        }
    }
    println!("{totals:#?}");
    assert!(!totals.is_empty(), "the range of seeds is empty");
    if chosen_seeds() == USUAL_SEEDS {
        rare.iter().for_each(|what| assert!(totals.contains_key(what), "no seed got as far as: {what}"));
    }
}

pub fn check_replay(run: fn(u64) -> Outcome) {
    for seed in 0..5 {
        assert_eq!(run(seed), run(seed));
        assert_ne!(run(seed), run(seed + 1));
    }
}
