//! Files that trouble the tasks which sample an input or look for places to split it.

use chunkmill_tests::Sandbox;

#[test]
fn a_utf16_file_is_sampled_from_its_start() {
    let sandbox = Sandbox::new();
    let lines = Vec::from_iter((0..500).map(|number| format!("é{number:03}\n")));
    let text = format!("\u{feff}{}", String::from_iter(lines.iter().rev().map(String::as_str)));
    sandbox.write("in", Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)));
    sandbox.mapreduce("run sort --local --input in --output out --reducers 2".split(' ')).succeeds();
    let parts = [sandbox.read("out/part-00000"), sandbox.read("out/part-00001")];
    assert!(parts.iter().all(|part| !part.is_empty()));
    assert_eq!(parts.concat(), lines.concat().as_bytes());
}

#[test]
fn a_malformed_file_of_several_splits_is_skipped_whole() {
    let sandbox = Sandbox::new();
    sandbox.write("in/good.csv", "1,whole\n");
    sandbox.write("in/cut.csv", "2,early\n".repeat(300) + "3,\"never closed\n");
    let job = "run sort --local --format csv --input in --output out --split-size 1KiB";
    sandbox.mapreduce(job.split(' ')).fails("a quote that is never closed");
    let report = sandbox.mapreduce(job.split(' ')).args(["--skip-bad-files", "1"]).json();
    assert!(report["skipped"][0]["file"].as_str().unwrap().ends_with("cut.csv"));
    assert_eq!(sandbox.read("out/part-00000"), b"1,whole\n");
}
