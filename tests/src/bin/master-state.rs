//! Prints, as JSON, what a leading master takes for each of a million files, or of as many as the argument says.

use std::num::NonZeroU64;
use std::process::ExitCode;

use chunkmill_tests::master_state::MasterState;

fn main() -> ExitCode {
    let Ok(files) = std::env::args().nth(1).as_deref().unwrap_or("1000000").parse::<NonZeroU64>() else {
        eprintln!("usage: master-state [FILES], where FILES is a number from 1 up");
        return ExitCode::from(2);
    };
    match MasterState::measure(files.get()) {
        Ok(cost) => {
            let figures = serde_json::json!({
                "files": files,
                "memory_bytes_per_file": cost.memory_bytes / files,
                "snapshot_bytes_per_file": cost.snapshot_bytes / files,
            });
            println!("{figures}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("cannot read this process's memory from /proc: {error}");
            ExitCode::FAILURE
        }
    }
}
