//! `chunkmill demo`.

use std::fs;

use chunkmill_tests::{Sandbox, Signal, program, wait_until};

/// Nothing is in the temporary folder, and no process has it on its command line.
fn assert_tidy(sandbox: &Sandbox) {
    let folder = sandbox.temporary_folder();
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    for process in fs::read_dir("/proc").unwrap().flatten() {
        let command = fs::read_to_string(process.path().join("cmdline")).unwrap_or_default();
        assert!(!command.contains(folder.to_str().unwrap()), "{command} still runs");
    }
}

#[test]
fn the_demo_needs_no_other_program_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    sandbox.run("cp").args([program("chunkmill"), sandbox.path("alone")]).succeeds();
    let output = sandbox.run(sandbox.path("alone")).args(["demo"]).env("PATH", "/nowhere").succeeds().text();
    let sample = include_str!("../../../tools/src/admin/demo.txt");
    let commonest = sample.split_ascii_whitespace().filter(|&word| word == "the").count();
    assert!(output.contains(&format!("$ dfs cat '/top/part-*'\nthe\t{commonest}\n")), "{output}");
    assert_tidy(&sandbox);
}

#[test]
fn the_demo_counts_the_files_that_it_is_given() {
    let sandbox = Sandbox::new();
    sandbox.write("my notes.txt", "\u{feff}b a\r\nb\r\n");
    sandbox.write("folder/more", "c b a");
    let output = sandbox.chunkmill(["demo", "my notes.txt", "folder"]).succeeds().text();
    assert!(output.contains("'\nb\t3\na\t2\nc\t1\n\n"), "{output}");
    sandbox.chunkmill(["demo", "missing"]).fails("missing: no such file");
    assert_tidy(&sandbox);
}

#[test]
fn an_interrupted_demo_leaves_nothing() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkfifo endless").succeeds();
    let demo = sandbox.chunkmill(["demo", "endless"]).spawn();
    wait_until("it has begun", || fs::read_dir(sandbox.temporary_folder()).unwrap().count() > 0);
    demo.signal(Signal::INT);
    demo.wait().expect(1, "interrupted");
    assert_tidy(&sandbox);
}
