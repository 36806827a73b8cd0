//! Every kind of job gives the same in S3 as elsewhere.

use serde_json::json;

use super::proxy::Fate;
use super::store::Store;
use crate::target::{Target, count_lines, on_both, prose, sorted_lines, word_counts};

on_both!(
    text_is_read_and_written_in_place,
    tables_are_read_and_written_in_place,
    earlier_work_in_s3_is_reused,
    names_that_s3_cannot_hold_are_refused_at_once
);

fn text_is_read_and_written_in_place(target: &Target) {
    let (store, texts) = (Store::start(), [300_000, 10, 20, 5000, 30, 40].map(|bytes| prose(bytes as u64, bytes)));
    store.put("/b/in/large", &texts[0]);
    store.put("/b/in/d/a b+%41&é", &texts[1]);
    store.put("/b/in/d/small", &texts[2]);
    store.put("/b/in/packed.gz", target.sh("gzip").stdin(&texts[3]).succeeds().stdout);
    store.put("/b/in/empty", "");
    store.put("/b/in/_hidden", "hidden\n");
    store.put("/b/inn", "sibling\n");
    target.put("@/own", &texts[4]);
    let shared = target.write("shared/text", &texts[5]);
    let count = format!("run wordcount --input s3://b/in @/own file://{} --output s3a://b/out/", shared.display());
    let report = store.command(target, &format!("{count} --split-size 100000 --reducers 3")).json();
    assert!(report["output"] == "s3://b/out" && report["warnings"][0].as_str().unwrap().contains("s3://b/in/_hidden"));
    let expected = count_lines(word_counts(texts.concat().as_bytes()));
    assert_eq!(sorted_lines(&store.bytes("/b/out")), sorted_lines(&expected));

    store.command(target, &count).fails("the output s3://b/out already exists");
    store.command(target, &format!("{count} --overwrite --reducers 1")).succeeds();
    assert_eq!((store.names("/b/out"), store.bytes("/b/out")), ("_SUCCESS part-00000".to_owned(), expected));
    for (paths, refusal) in [
        ("s3://b/in --output s3://b/in/d --overwrite", "the job reads s3://b/in/d"),
        ("s3://b/inn --output s3://b/in --overwrite", "no job wrote it"),
        ("s3://b/in --output s3://b/inn", "is a file"),
        ("s3://b/i --output @/x", "s3://b/i: no such file"),
        ("'s3://b/in/*.csv' --output @/x", "matches no file"),
        ("s3://none/in --output @/x", "NoSuchBucket"),
    ] {
        store.command(target, &format!("run sort --input {paths}")).fails(refusal);
    }

    // From here on, the credentials seem to be for some prefixes only.
    let denied = || Fate::Refuse("403 Forbidden", String::new(), "AccessDenied");
    store.proxy.follow(move |request| if request.starts_with("HEAD") { denied() } else { Fate::Pass });
    let script = r#"--mapper 'cat; echo side >"$CHUNKMILL_OUTPUT/side"' --reducers 0"#;
    let job = store.command(target, &format!("run {script} --input 's3://b/i?/*/s*' --output s3://b/m")).json();
    assert!(store.text("/b/m") == texts[2] && store.files("/b/m")["side"] == b"side\n");
    store.command(target, &format!("replay {} map-0 --output replayed", job["job"].as_str().unwrap())).succeeds();
    assert_eq!(target.read("replayed/part-00000"), texts[2].as_bytes());
    store
        .command(target, "streaming -input s3a://b/in/d/small -output s3a://b/h -mapper cat -numReduceTasks 0")
        .args(target.nodes().is_none().then_some("--local"))
        .succeeds();
    assert_eq!(store.text("/b/h").replace('\t', ""), texts[2].replace('\t', ""));
    assert_eq!(store.open_uploads(), [""; 0]);
}

fn tables_are_read_and_written_in_place(target: &Target) {
    let store = Store::start();
    store.put("/b/csv/day=1/a.csv", "id,name\n1,\"a\nb\"\n2,c\n");
    store.put("/b/csv/day=2/b.csv", "name,id\nd,3\n");
    for day in ["day=1", "day=2"] {
        let paths = format!("--input s3://b/csv/{day} --output s3://b/table/{day}");
        store.command(target, &format!("run convert {paths} --output-format parquet")).succeeds();
    }
    let select = "--columns name,day --where 'day = 1' --where 'id > 1'";
    store
        .command(target, &format!("run --mapper cat --reducers 0 --input s3://b/table {select} --output @/rows"))
        .succeeds();
    assert_eq!(target.text("@/rows").replace('"', ""), "{name:c,day:1}\n");
    store
        .command(target, "run convert --input s3://b/csv --output-format jsonl --split-size 9 --output @/json")
        .succeeds();
    assert_eq!(target.text("@/json").replace('"', ""), "{id:1,name:a\\nb}\n{id:2,name:c}\n{id:3,name:d}\n");

    // The parts infer different schemas, so some are staged twice.
    target.put("@/mixed", "{\"a\":1}\n{\"a\":2.5}\n");
    let convert = "run convert --input @/mixed --split-size 8 --output-format parquet --output s3://b/mixed";
    assert!(store.command(target, convert).json()["warnings"][0].as_str().unwrap().contains("ran again"));
    assert_eq!(store.sh("dfs cat --text '/b/mixed/part-*'").succeeds().text(), "{\"a\":1.0}\n{\"a\":2.5}\n");

    for (rows, reducers) in [("a\t1\nb\t2\n", 2), ("b\t3\nc\t4\n", 1)] {
        target.put("@/keyed", rows);
        let job = format!("run --mapper cat --reducer cat --reducers {reducers} --folders-by-key --overwrite");
        store.command(target, &format!("{job} --input @/keyed --output s3://b/keys")).succeeds();
    }
    let values = store.files("/b/keys").into_values().flatten().filter(u8::is_ascii_digit);
    assert_eq!(Vec::from_iter(values), b"134");
    assert_eq!(store.open_uploads(), [""; 0]);
}

fn earlier_work_in_s3_is_reused(target: &Target) {
    let store = Store::start();
    ["a", "d/b", "d/c"].iter().for_each(|name| store.put(&format!("/b/in/{name}"), format!("{name}\n")));
    let run = |job: &str, output: &str| {
        let line = format!("run {job} --incremental --overwrite --input s3://b/in --output s3://b/{output}");
        let report = store.command(target, &line).json();
        report["files_reused"].as_u64().max(report["maps_reused"].as_u64()).unwrap()
    };
    let jobs = [("--each-file 'tr a-z A-Z'", "each"), ("--mapper cat --reducers 0", "maps"), ("sort", "sorted")];
    assert_eq!(jobs.map(|(job, output)| run(job, output)), [0, 0, 0]);
    store.put("/b/in/0", "0\n");
    store.put("/b/in/d/b", "d/x\n");
    let reused = jobs.map(|(job, output)| run(job, output));
    assert!(reused[..2] == [2, 2], "{reused:?}");
    assert_eq!([store.text("/b/maps"), store.text("/b/sorted")], ["0\na\nd/x\nd/c\n", "0\na\nd/c\nd/x\n"]);
    assert_eq!([run(jobs[0].0, "copy"), run("sort", "sorted")], [4, 4]);
    assert_eq!(store.files("/b/copy").into_values().flatten().collect::<Vec<_>>(), b"0\nA\nD/X\nD/C\n");
    assert_eq!(store.files("/b/copy"), store.files("/b/each"));

    let shared = format!("file://{}", target.path("shared").display());
    let stages = [
        ("last", &*format!("{shared}/*"), "@/last"),
        ("next", "s3a://b/first/", &shared),
        ("first", "s3://b/in", "s3://b/first"),
    ];
    let stages = stages.map(|(name, from, to)| {
        format!("[[stage]]\nname = '{name}'\njob = 'sort'\ninput = '{from}'\noutput = '{to}'\n")
    });
    target.write("p.toml", target.at(&stages.concat()));
    for (change, state) in [(None, "succeeded"), (None, "unchanged"), (Some("z\n"), "succeeded")] {
        change.iter().for_each(|text| store.put("/b/in/a", text));
        let report = store.command(target, "pipeline p.toml").json();
        assert_eq!(json!([0, 1, 2].map(|stage| &report["stages"][stage]["state"])), json!([state, state, state]));
    }
    assert_eq!((target.text("@/last"), store.open_uploads().len()), ("0\nd/c\nd/x\nz\n".to_owned(), 0));
}

fn names_that_s3_cannot_hold_are_refused_at_once(target: &Target) {
    let (store, long) = (Store::start(), vec!["n".repeat(200); 4].join("/"));
    target.put("@/tab/a\tb", "a\n");
    target.put(&format!("@/deep/{long}"), "a\n");
    for (input, output, refusal) in [
        ("tab", "out", "cannot hold a control character; rename the file"),
        ("deep", &long[..300], "at most 1,024 bytes; rename the file"),
        ("deep", "a\tb", "cannot hold a control character; choose another output"),
        ("deep", &long, "at most 768 bytes"),
    ] {
        store
            .command(target, &format!("run --each-file cat --input @/{input} --output 's3://b/{output}'"))
            .fails(refusal);
    }
    assert_eq!(target.command("list").json(), json!([]));
}

#[test]
fn no_input_is_overwritten_through_the_clusters_own_gateway() {
    let store = Store::start();
    store.put("/b/a/_SUCCESS", "");
    store.put("/b/a/d/part-00000", "b\na\n");
    let before = store.files("/b");
    for paths in
        ["/b/a --output s3://b/a", "/b/a/d --output s3://b/a", "s3://b/a --output /b/a", "'s3://b/*/d' --output /b/a"]
    {
        store.command(&store, &format!("run sort --overwrite --input {paths}")).fails("the job reads");
    }
    for folders in ["/b/a/d s3://b/a", "s3://b/a/d /b/a", "/b s3://b/a"] {
        store.reach(store.sh(&format!("dfs sync --delete {folders}"))).fails("own gateway");
    }
    assert_eq!(store.files("/b"), before);
    for _ in 0..2 {
        store.command(&store, "run sort --overwrite --input /b/a --output s3://b/sorted").succeeds();
    }

    // On another cluster, the same path is another folder.
    let other = Target::cluster("--nodes 1 --set replicas=1");
    other.put("/b/a/in", "c\n");
    store.command(&other, "run sort --overwrite --input /b/a --output s3://b/a").succeeds();
    assert_eq!(store.text("/b/a"), "c\n");
}
