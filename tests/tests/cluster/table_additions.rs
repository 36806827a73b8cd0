//! `--folders-by-key --overwrite` adds to a table only what has the table's schema, wherever the table lies.

use std::collections::BTreeMap;

use chunkmill_tests::Run;

use crate::outside::store::Store;
use crate::target::{Target, files_under, on_both};

on_both!(parts_of_another_schema_are_refused, every_type_is_seen_to_be_the_same, outside_tables_keep_their_schema);

/// Adds one row to the folder `key`.
fn add(target: &Target, output: &str, key: &str, row: &str, options: &str) -> Run {
    target.put("@/in", format!("{key}\t{row}\n"));
    target.command(&format!("run --mapper cat --input @/in --output {output} --folders-by-key --overwrite {options}"))
}

fn parts_of_another_schema_are_refused(target: &Target) {
    let parquet = |key, row| add(target, "@/t", key, row, "--output-format parquet");
    parquet("day=1", r#"{"n":1,"s":"a"}"#).succeeds();
    parquet("day=2", r#"{"n":2,"s":"b"}"#).succeeds();
    let before = target.files("@/t");
    for (key, row, refusal) in [
        (
            "day=2",
            r#"{"n":2.5,"s":"b"}"#,
            r#"day=1/part-00000.parquet would stay: the column "n" is int64 there, and float64"#,
        ),
        ("day=3", r#"{"n":3,"s":null}"#, "give --schema 'n:int64,s:string'"),
        ("day=3", r#"{"n":3}"#, r#"it has the column "s""#),
        ("day=3", r#"{"n":3,"s":"c","x":1}"#, r#"it lacks the column "x""#),
        ("day=3", r#"{"s":"c","n":3}"#, r#"the column "n" is in another position"#),
        ("month=3", r#"{"n":3,"s":"c"}"#, r#"the columns ["day"], and the new ones ["month"]"#),
    ] {
        parquet(key, row).fails(refusal);
    }
    for (options, refusal) in [
        ("--output-format parquet --schema n:int32,s:string", "and int32 in the new parts"),
        ("--output-format csv", "another format"),
        ("", "another format"),
    ] {
        add(target, "@/t", "day=3", r#"{"n":3,"s":"c"}"#, options.trim()).fails(refusal);
    }
    assert_eq!(target.files("@/t"), before);
    add(target, "@/t", "day=3", r#"{"n":3}"#, "--output-format parquet --schema n:int64,s:string").succeeds();

    // A folder that is replaced may hold anything, and so may all of them.
    target.put("@/t/day=2/part-00000.parquet", "damaged");
    parquet("day=4", r#"{"n":4,"s":"d"}"#).fails("day=2/part-00000.parquet would stay: its columns are unknown");
    parquet("day=2", r#"{"n":2,"s":"b"}"#).succeeds();
    for row in [r#"{"n":1}"#, r#"{"s":"a"}"#] {
        add(target, "@/one", "day=1", row, "--output-format parquet").succeeds();
    }

    let csv = |key, row| add(target, "@/csv", key, row, "--output-format csv --compress gzip");
    csv("day=1", r#"{"a,\"b\"":1,"c":2}"#).succeeds();
    csv("day=2", r#"{"a,\"b\"":"x","c":2.5}"#).succeeds();
    csv("day=3", r#"{"c":2,"a,\"b\"":1}"#).fails("another position");
}

fn every_type_is_seen_to_be_the_same(target: &Target) {
    let plain =
        "bool int8 uint64 float32 string bytes json date time timestamp timestamp_ns timestamptz timestamptz_ns null";
    let types = plain.split(' ').chain(["decimal(9,2)", "list<json>", "map<list<int16>>", r#"struct<"a b":date>"#]);
    let schema = Vec::from_iter(types.enumerate().map(|(index, kind)| format!("c{index}:{kind}"))).join(",");
    for key in ["day=1", "day=2"] {
        add(target, "@/t", key, "{}", &format!("--output-format parquet --schema '{schema}'")).succeeds();
    }
    // From Parquet, `convert` infers nothing.
    for format in ["parquet", "csv"] {
        let convert = |options: &str| {
            let by_day = format!("--output-format {format} --folders-by-key --param key=day --overwrite");
            target.command(&format!("run convert --input @/t --output @/{format} {by_day} {options}"))
        };
        convert("--where 'day = 1'").succeeds();
        convert("--where 'day = 2'").succeeds();
        convert("--where 'day = 2' --columns day,c0").fails(r#"it has the column "c1""#);
    }
}

fn outside_tables_keep_their_schema(target: &Target) {
    let (store, shared) = (Store::start(), target.path("shared"));
    let all = || {
        let in_folder = files_under(&shared).into_iter().map(|file| (file.clone(), std::fs::read(file).unwrap()));
        (store.files("/b"), BTreeMap::from_iter(in_folder))
    };
    for output in ["s3://b/t", &format!("file://{}/t", shared.display())] {
        let parquet = |key, row| store.reach(add(target, output, key, row, "--output-format parquet"));
        parquet("day=1", r#"{"n":1}"#).succeeds();
        parquet("day=2", r#"{"n":2}"#).succeeds();
        let before = all();
        parquet("day=2", r#"{"n":2.5}"#).fails(r#"the column "n" is int64 there"#);
        assert!(all() == before && store.open_uploads().is_empty());
    }
}
