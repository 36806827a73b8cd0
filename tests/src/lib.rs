//! The simulators, and the harness that builds the real programs and runs them on throw-away clusters.
//!
//! Everything in the harness blocks, has a deadline, and panics with what the programs printed.

pub mod many_files;
pub mod python;
pub mod simulation;

mod cluster;
mod damage;
mod programs;
mod run;
mod sandbox;

use std::io::Write;
use std::time::{Duration, Instant};

pub use cluster::{CHUNK_BYTES, Cluster, Located};
pub use damage::Damage;
pub use programs::{example, program};
pub use run::{Outcome, Run, Running};
pub use rustix::process::Signal;
pub use sandbox::Sandbox;

/// The usual deadline: far longer than anything takes, even on a busy machine.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    wait_up_to(DEFAULT_TIMEOUT, what, probe)
}

#[track_caller]
pub fn wait_up_to<T>(limit: Duration, what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match poll(limit, probe) {
        Some(found) => found,
        None => panic!("waited {limit:?} in vain for: {what}"),
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Calls `probe` until it gives a value or `limit` passes. It backs off, so short waits end promptly
/// and long ones cost little.
fn poll<T>(limit: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let found = probe();
        if found.is_some() || start.elapsed() > limit {
            return found;
        }
        std::thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(100)));
    }
}

pub fn random_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// `CHUNKMILL_SEED`, or else a fresh one. It is printed, so that a test that fails shows it.
pub fn seed() -> u64 {
    let seed = number_from("CHUNKMILL_SEED").unwrap_or_else(|| fastrand::u64(..));
    println!("CHUNKMILL_SEED={seed}");
    seed
}

/// The number in an environment variable, if it is set.
pub fn number_from(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} must be a number, not {text:?}")))
}

/// Reports that a test is skipped because a program is missing. CI must have every program, so there the test fails.
pub fn skip(why: &str) {
    assert!(std::env::var_os("CI").is_none(), "CI may not skip a test: {why}");
    announce(&format!("skipped: {why}"));
}

/// Prints a line even from a test that passes.
pub fn announce(message: &str) {
    let test = std::thread::current().name().unwrap_or("test").to_owned();
    // The test runner captures `eprintln!`, but not this.
    let _ = writeln!(std::io::stderr(), "{test}: {message}");
}
