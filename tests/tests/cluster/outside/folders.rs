//! Jobs on a folder that every node mounts.

use std::fs;
use std::os::unix::fs::symlink;

use super::store::Store;
use crate::target::{Target, files_under, on_both};

on_both!(a_shared_folder_is_read_in_place_and_published_by_a_rename, a_stage_waits_for_an_output_behind_a_link);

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

/// Each stage sorts its input. The first is named `0`.
fn write_pipeline(target: &Target, stages: &[(&str, &str)]) {
    let stage = |(name, (from, to)): (usize, &(&str, &str))| {
        format!("[[stage]]\nname = '{name}'\njob = 'sort'\ninput = '{from}'\noutput = '{to}'\n")
    };
    let shared = format!("file://{}", target.path("shared").display());
    target.write("p.toml", String::from_iter(stages.iter().enumerate().map(stage)).replace('~', &shared));
}

fn a_stage_waits_for_an_output_behind_a_link(target: &Target) {
    fs::create_dir_all(target.path("shared/links/d")).unwrap();
    for (link, to) in [("alias", "."), ("current", "first"), ("links/d/latest", "../../first/part-00000")] {
        symlink(to, target.path("shared").join(link)).unwrap();
    }
    let readers = [("~/first", "~/a"), ("~/current/part-*", "~/b"), ("~/links", "~/c"), ("~/links/*/l*", "~/d")];
    write_pipeline(target, &[&readers[..], &[("~/in", "~/alias/first")]].concat());
    for text in ["old\n", "newer\n"] {
        target.write("shared/in", text);
        assert_eq!(target.command("pipeline p.toml").json()["stages"][0]["name"], "4");
        for output in ["a", "b", "c", "d"] {
            assert_eq!(target.read(format!("shared/{output}/part-00000")), text.as_bytes(), "{output}");
        }
    }
    write_pipeline(target, &[("~/in", "~/x"), ("~/in", "~/alias/x")]);
    target.command("pipeline p.toml").misused("a folder of its own");
    write_pipeline(target, &[("~/links", "~/x"), ("~/x", "~/first")]);
    target.command("pipeline p.toml").misused("cycle");
}

#[test]
fn a_stage_waits_for_an_output_behind_the_clusters_own_gateway() {
    let store = Store::start();
    store.put("/in", "a\n");
    write_pipeline(&store, &[("/b/second", "/last"), ("s3://b/fir*", "s3://b/second"), ("/in", "/b/first")]);
    store.command(&store, "pipeline p.toml").succeeds();
    assert_eq!(store.text("/last"), "a\n");
}
