//! Prints, as JSON, how the scheduler fares with as many simulated workers as the argument says, and a job to match.

use std::process::ExitCode;

use chunkmill_tests::simulation::jobs::large::{self, Shape};

fn main() -> ExitCode {
    let Some(workers @ 20..=10_000) = std::env::args().nth(1).and_then(|text| text.parse::<u32>().ok()) else {
        eprintln!("usage: many-tasks WORKERS, where WORKERS is a number from 20 to 10000");
        return ExitCode::from(2);
    };
    let racks = (workers as usize / 40).max(10);
    let figures =
        large::run(Shape { workers: workers as usize, racks, maps: workers * 100, reducers: workers * 5 / 2 }, 1);
    let status = std::fs::read_to_string("/proc/self/status").expect("Linux has it");
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok());
    let peak_bytes = peak.map(|kibibytes: u64| kibibytes << 10);
    println!("{}", serde_json::json!({ "racks": racks, "peak_bytes": peak_bytes, "job": figures }));
    ExitCode::SUCCESS
}
