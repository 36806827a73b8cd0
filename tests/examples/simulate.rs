//! Runs a simulator over a range of seeds, and stops at the first that fails: `simulate storage 0 300`.
//!
//! It prints each seed before it runs it, so the last line of its output names the one that failed, even by a panic.

use chunkmill_tests::simulation::{jobs, sharing, storage};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (run, first, end): (fn(u64) -> _, _, _) = match &arguments[..] {
        [name, first, end] if name == "storage" => (storage::run, first, end),
        [name, first, end] if name == "jobs" => (jobs::run, first, end),
        [name, first, end] if name == "sharing" => (sharing::run, first, end),
        _ => return Err("usage: simulate storage|jobs|sharing FIRST END".into()),
    };
    for seed in first.parse()?..end.parse()? {
        println!("{seed}");
        run(seed)?;
    }
    Ok(())
}
