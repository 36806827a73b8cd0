//! Jobs on a folder that every node mounts.

use std::fs;

use crate::target::{Target, files_under, on_both};

on_both!(a_shared_folder_is_read_in_place_and_published_by_a_rename);

fn a_shared_folder_is_read_in_place_and_published_by_a_rename(target: &Target) {
    let shared = target.path("shared");
    let run =
        |line: &str| target.command(&format!("run {}", line.replace('~', &format!("file://{}", shared.display()))));
    let content = |folder: &str| {
        let mut files = files_under(&shared.join(folder));
        files.sort();
        String::from_iter(files.iter().map(|file| fs::read_to_string(file).unwrap()))
    };
    target.write("shared/in/a", "a\t1\n");
    target.write("shared/in/d/b", "b\t2\n");
    let gate = target.gate("gate");
    let job = run(&format!("--mapper {} --reducers 0 --input ~/in --output ~/out", gate.command())).spawn();
    chunkmill_tests::wait_until("a task runs", || gate.waiting() > 0);
    assert!(!shared.join("out").exists());
    gate.open();
    job.wait().expect(0, "");
    assert!(content("out") == "a\t1\nb\t2\n" && shared.join("out/_SUCCESS").exists());
    run("sort --input ~/in --output ~/out").fails("already exists");
    run("sort --input ~/out/part-00000 --output ~/out --overwrite").fails("the job reads");
    run("--mapper false --input ~/in --output ~/out --overwrite").fails("map-0");
    assert_eq!(content("out"), "a\t1\nb\t2\n");

    let each = |output: &str| {
        run(&format!("--each-file 'tr ab AB' --incremental --overwrite --input ~/in --output ~/{output}"))
    };
    assert_eq!(["out", "out", "copy"].map(|output| each(output).json()["files_reused"].clone()), [0, 2, 2]);
    assert_eq!([content("out"), content("copy")], ["A\t1\nB\t2\n"; 2]);

    let by_key = "--mapper cat --reducer cat --folders-by-key --overwrite --output ~/keys";
    run(&format!("{by_key} --input ~/in")).succeeds();
    target.write("shared/in/d/b", "b\t3\n");
    run(&format!("{by_key} --input '~/in/*/b'")).succeeds();
    assert_eq!(content("keys").replace(|it: char| !it.is_ascii_digit(), ""), "13");

    // The first task's command changes the file that the last is yet to read.
    let change = format!("--each-file 'echo x >{}/in/d/b; cat' --files-per-task 1", shared.display());
    let cores = if target.nodes().is_some() { "--cores 2" } else { "" };
    (0..8).for_each(|number| drop(target.write(format!("shared/in/{number}"), "")));
    run(&format!("{change} {cores} --input ~/in --output ~/changed")).fails("/in/d/b: it has");
    assert_eq!(fs::read_dir(&shared).unwrap().count(), ["in", "out", "copy", "keys"].len());
}
