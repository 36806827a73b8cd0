//! Prints, as JSON, how a master fares with as many files as the argument says: on 300 simulated nodes or, with
//! `job` after the number, as the input of one job.

use std::process::ExitCode;

use chunkmill_tests::many_files::{self, Shape};

fn main() -> ExitCode {
    let Some(files @ 1000..) = std::env::args().nth(1).and_then(|text| text.parse().ok()) else {
        eprintln!("usage: many-files FILES [job], where FILES is a number from 1000 up");
        return ExitCode::from(2);
    };
    if std::env::args().nth(2).is_some_and(|mode| mode == "job") {
        println!("{}", serde_json::json!(many_files::measure_job(files)));
        return ExitCode::SUCCESS;
    }
    let (daemon, repair) = many_files::measure(Shape { files, nodes: 300 });
    println!("{}", serde_json::json!({ "daemon": daemon, "repair": repair }));
    ExitCode::SUCCESS
}
