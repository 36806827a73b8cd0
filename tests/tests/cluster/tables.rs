//! Parquet, `--output-format` and `convert`. `tests/parquet` holds them against other programs.

use chunkmill_tests::Cluster;

use crate::manual::run_examples;
use crate::target::{Target, on_both};

on_both!(
    parts_get_the_one_schema_that_holds_all_rows,
    rows_are_the_same_whether_or_not_they_fit_in_memory,
    files_and_folders_form_one_table,
    what_cannot_be_kept_is_refused_by_name,
    stages_pass_tables_on_and_are_not_run_twice,
    an_incremental_run_gives_all_parts_a_new_column,
    an_incremental_run_reuses_parts_while_the_inferred_schema_holds,
    a_table_without_rows_has_one_part,
    a_command_for_each_file_takes_parquet_as_any_other_file,
);

#[test]
fn the_manual_is_right() {
    run_examples(&Cluster::start("--nodes 1 --set replicas=1"), include_str!("../../../docs/tables.md"));
}

#[test]
fn cat_shows_the_rows_of_each_file_as_it_stores_them() {
    let target = Target::cluster("--nodes 1 --set replicas=1");
    put_parquet(&target, "/t/n=5/a", "n:int32,price:decimal(5,2)", r#"{"n":1,"price":2.5}"#);
    target.put("/t/b", "text\n");
    let cluster = target.nodes().unwrap();
    let row = "{\"n\":1,\"price\":\"2.50\"}\n";
    assert_eq!(
        cluster.dfs(["cat", "--text", "/t/n=5/a", "/t/b", "/t/n=5/a"]).succeeds().stdout,
        format!("{row}text\n{row}").as_bytes()
    );
    let whole = &target.files("/t")["n=5/a"];
    target.put("/t/cut", &whole[..whole.len() - 1]);
    cluster.dfs(["cat", "--text", "/t/cut"]).fails("cannot show /t/cut as text: it has no Parquet footer");
}

/// A table's rows as a script gets them.
#[track_caller]
fn rows(target: &Target, input: &str) -> String {
    target.command(&format!("run --mapper cat --reducers 0 --input {input} --output @/rows --overwrite")).succeeds();
    target.text("@/rows")
}

/// Makes a Parquet file of one line of JSON.
#[track_caller]
fn put_parquet(target: &Target, path: &str, schema: &str, row: &str) {
    target.put("@/row.jsonl", row);
    let convert = "run convert --input @/row.jsonl --output @/row --overwrite --output-format parquet";
    target.command(&format!("{convert} --schema '{schema}'")).succeeds();
    target.put(path, &target.files("@/row")["part-00000.parquet"]);
}

fn parts_get_the_one_schema_that_holds_all_rows(target: &Target) {
    target.put("@/in", "{\"a\":1}\n{\"a\":2.5,\"b\":null}\n{\"b\":{\"c\":[\"x\"]},\"a\":3}\n");
    let expected = "{\"a\":1.0,\"b\":null}\n{\"a\":2.5,\"b\":null}\n{\"a\":3.0,\"b\":{\"c\":[\"x\"]}}\n";
    for job in ["convert", "convert --reducers 3", "--mapper cat --reducer cat --reducers 5"] {
        let options = "--input @/in --output @/out --overwrite --split-size 8 --output-format parquet";
        target.command(&format!("run {job} {options}")).succeeds();
        // Each part is read by itself, so that no uniting of schemas hides a difference.
        let parts = target.files("@/out").into_keys().filter(|name| name != "_SUCCESS");
        let mut lines = Vec::from_iter(parts.map(|name| rows(target, &format!("@/out/{name}"))));
        assert!(lines.len() > 1, "{job}");
        if job.starts_with("convert") {
            assert_eq!(lines.concat(), expected, "{job}");
            continue;
        }
        // The shuffle decides which row comes first, and so the order of the columns.
        lines = lines.concat().split_inclusive('\n').map(String::from).collect();
        lines.sort();
        let b_first = "{\"b\":null,\"a\":1.0}\n{\"b\":null,\"a\":2.5}\n{\"b\":{\"c\":[\"x\"]},\"a\":3.0}\n";
        assert!([expected, b_first].contains(&lines.concat().as_str()), "{lines:?}");
    }
    target.put("@/bare.jsonl", "{}\n{\"a\":1}\n");
    target
        .command("run convert --input @/bare.jsonl --output @/bare --split-size 3 --output-format parquet")
        .succeeds();
    assert_eq!(rows(target, "@/bare"), "{\"a\":null}\n{\"a\":1}\n");
    target.command("run convert --input @/in --output @/csv --split-size 8 --output-format csv").succeeds();
    assert_eq!(target.text("@/csv"), "a,b\n1,\na,b\n2.5,\na,b\n3,\"{\"\"c\"\":[\"\"x\"\"]}\"\n");
}

fn rows_are_the_same_whether_or_not_they_fit_in_memory(target: &Target) {
    let row = |n: i64| {
        let (text, float) = ("é\\n".repeat(n as usize % 400), n as f64 / 7.0);
        format!("{{\"n\":{},\"x\":{float:?},\"s\":\"{text}\",\"k\":{}}}\n", i64::MIN + n, n % 3)
    };
    target.put("@/in.jsonl", String::from_iter((0..1200).map(row)));
    let by_key = String::from_iter((0..3).flat_map(|key| (key..1200).step_by(3)).map(row));
    for (memory, spills) in [("1MiB", true), ("64MiB", false)] {
        let options = format!("--output-format parquet --folders-by-key --param key=k --task-memory {memory}");
        let convert = "run convert --input @/in.jsonl --output @/out --overwrite --split-size 4MiB";
        let report = target.command(&format!("{convert} {options}")).json();
        assert_eq!(report["counters"]["task"]["spilled_bytes"].as_u64().unwrap_or(0) > 0, spills);
        assert!(rows(target, "@/out") == by_key, "{memory}");
    }
}

fn files_and_folders_form_one_table(target: &Target) {
    put_parquet(target, "@/t/day=1/a", "n:int32,x:string", r#"{"n":1,"x":"one"}"#);
    put_parquet(target, "@/t/day=2/b", "x:bool,n:int64", r#"{"n":5000000000,"x":true}"#);
    put_parquet(target, "@/t/day=2/c", "n:uint8", r#"{"n":7}"#);
    let all = "{\"day\":1,\"n\":1}\n{\"day\":2,\"n\":5000000000}\n{\"day\":2,\"n\":7}\n";
    assert_eq!(rows(target, "@/t --columns day,n"), all);
    target.command("run sort --input @/t --output @/no").fails("day=2/b: the column \"x\" has the type Boolean");

    target.put("@/t/day=3/damaged", b"PAR1\x15");
    let filter = "--where 'day = 2 and n < 100' --output-format jsonl";
    let report = target.command(&format!("run convert --input @/t --output @/out {filter}")).json();
    assert_eq!(target.text("@/out"), "{\"x\":null,\"n\":7,\"day\":2}\n");
    let counters = &report["counters"]["task"];
    assert_eq!([&counters["files_ruled_out"], &counters["row_groups_ruled_out"]], [2, 1]);
    target.command("run sort --input @/t --columns n --output @/no").fails("day=3/damaged");
    assert_eq!(rows(target, "@/t --columns day,n --skip-bad-files 1"), all);

    put_parquet(target, "@/n=7/t/a", "n:int64", r#"{"n":1}"#);
    put_parquet(target, "@/n=7/t/b", "n:int64", r#"{"n":2}"#);
    assert_eq!(rows(target, "@/n=7/t"), "{\"n\":1}\n{\"n\":2}\n");
    assert_eq!(rows(target, "@/n=7/t --where 'n < 3'"), "{\"n\":1}\n{\"n\":2}\n");
}

fn what_cannot_be_kept_is_refused_by_name(target: &Target) {
    target.put("@/in", "{\"id\":1}\n{\"id\":\"two\"}\n");
    for (options, status, words) in [
        ("--output-format parquet", 1, "the column \"id\" holds both numbers and strings"),
        ("--output-format parquet --split-size 9", 1, "the column \"id\" holds both numbers and strings"),
        ("--output-format parquet --schema id:int8", 1, "the column \"id\" has the type Int8, which cannot hold two"),
        ("--output-format csv --schema key:string", 1, "the column \"id\" is not in the output's schema"),
        ("--output-format parquet --schema id:integer", 2, "\"integer\" is no type"),
        ("--output-format parquet --compress xz", 2, "gzip, zstd or lz4"),
        ("--output-format jsonl --columns id", 1, "need input that is Parquet"),
        ("--output-format jsonl --folders-by-key", 2, "--param key="),
        ("", 2, "convert needs --output-format"),
    ] {
        let run = target.command(&format!("run convert --input @/in --output @/out --max-attempts 1 {options}"));
        run.outcome().expect(status, words);
        assert!(!target.exists("@/out"));
    }
    target.put("@/twice.jsonl", "{\"m\":{\"k\":1,\"k\":2}}\n");
    let convert = "run convert --input @/twice.jsonl --output @/out --max-attempts 1 --output-format parquet";
    target.command(&format!("{convert} --schema 'm:map<int8>'")).fails("the column \"m.k\" occurs twice");
    let convert = "run convert --input @/in --output @/out --output-format parquet --schema id:json";
    target.command(convert).succeeds();
    assert_eq!(rows(target, "@/out"), "{\"id\":\"1\"}\n{\"id\":\"\\\"two\\\"\"}\n");

    target.put("@/in", "{\"id\":1}\n{\"id\":\n{\"id\":3}\n");
    let convert = "run convert --input @/in --output @/out --overwrite --output-format parquet";
    target.command(&format!("{convert} --skip-bad-records 1")).succeeds();
    assert_eq!(rows(target, "@/out"), "{\"id\":1}\n{\"id\":3}\n");
    let picky = "run --mapper '! grep -q 3' --input @/out --output @/picky --skip-bad-records 1";
    target.command(picky).succeeds();
    assert_eq!(target.files("@/picky")["_skipped/map-00000"], b"{\"id\":3}\n");
}

fn stages_pass_tables_on_and_are_not_run_twice(target: &Target) {
    target.put("@/in.jsonl", "{\"a\":1}\n{\"a\":2,\"b\":\"x\"}\n");
    let stages = "[[stage]]\nname = 'store'\njob = 'convert'\ninput = '@/in.jsonl'\noutput = '@/table'\n\
                  output-format = 'parquet'\nsplit-size = 8\n\
                  [[stage]]\nname = 'pick'\njob = 'convert'\ninput = '@/table'\noutput = '@/out'\n\
                  output-format = 'text'\ncolumns = ['b', 'a']\nwhere = 'a > 1'\n";
    target.write("tables.toml", target.at(stages));
    target.command("pipeline tables.toml").succeeds();
    assert_eq!(target.text("@/out"), "x\t2\n");
    let again = target.command("pipeline tables.toml").json();
    assert!(again["stages"].as_array().unwrap().iter().all(|stage| stage["state"] == "unchanged"), "{again}");

    // The second stage asks for a column that the first one's present output lacks.
    target.put("@/in.jsonl", "{\"a\":2,\"c\":\"y\"}\n");
    target.write("tables.toml", target.at(&stages.replace("['b', 'a']", "'c'")));
    target.command("pipeline tables.toml").succeeds();
    assert_eq!(target.text("@/out"), "y\n");
}

fn an_incremental_run_gives_all_parts_a_new_column(target: &Target) {
    let reused = |output: &str, format: &str| {
        let options = format!("--output {output} --output-format {format} --split-size 8 --overwrite --incremental");
        target.command(&format!("run convert --input @/in {options}")).json()["maps_reused"].as_u64().unwrap()
    };
    target.put("@/in/1.jsonl", "{\"a\":1}\n");
    target.put("@/in/2.jsonl", "{\"b\":2}\n");
    assert_eq!([reused("@/csv", "csv"), reused("@/rows", "jsonl")], [0, 0]);
    assert_eq!(target.text("@/csv"), "a,b\n1,\na,b\n,2\n");

    target.put("@/in/0.jsonl", "{\"c\":3}\n");
    assert_eq!([reused("@/csv", "csv"), reused("@/rows", "jsonl")], [0, 2]);
    assert_eq!(target.text("@/csv"), "c,a,b\n3,,\nc,a,b\n,1,\nc,a,b\n,,2\n");
    assert_eq!(target.text("@/rows"), "{\"c\":3}\n{\"a\":1}\n{\"b\":2}\n");
}

fn an_incremental_run_reuses_parts_while_the_inferred_schema_holds(target: &Target) {
    let job =
        "run --mapper 'grep -v none' --reducers 0 --input @/in --split-size 20 --overwrite --output-format parquet";
    let run = || {
        let report = target.command(&format!("{job} --output @/out --incremental")).json();
        (report["maps_reused"].as_u64().unwrap(), report.to_string().contains("the inferred schema has changed"))
    };
    target.put("@/in/1", "\"none\"\n");
    assert_eq!((run(), rows(target, "@/out")), ((0, false), String::new()));
    target.put("@/in/2", "{\"a\":1}\n");
    target.put("@/in/3", "{\"a\":2.5}\n");
    assert_eq!([run(), run()], [(0, false), (3, false)]);
    target.put("@/in/0", "{\"a\":0}\n");
    assert_eq!(run(), (3, false));
    assert_eq!(rows(target, "@/out"), "{\"a\":0.0}\n{\"a\":1.0}\n{\"a\":2.5}\n");

    // Without the one float, the schema is narrower again. Only the map without rows stands.
    target.remove("@/in/3");
    assert_eq!([run(), run()], [(1, true), (3, false)]);
    assert_eq!(rows(target, "@/out"), "{\"a\":0}\n{\"a\":1}\n");
}

fn a_table_without_rows_has_one_part(target: &Target) {
    let names = |folder: &str| Vec::from_iter(target.files(folder).into_keys()).join(" ");
    target.put("@/in.csv", "id,name\n");
    target.command("run convert --input @/in.csv --output @/csv --output-format csv").succeeds();
    assert_eq!(target.text("@/csv"), "id,name\n");
    target.put("@/none/_SUCCESS", "");
    let job = "--mapper cat --output-format parquet --overwrite";
    for options in ["--reducers 0", "--reducers 3", "--reducers 0 --schema a:bool"] {
        target.command(&format!("run {job} --input @/none --output @/out {options}")).succeeds();
        assert_eq!(names("@/out"), "_SUCCESS part-00000.parquet");
    }

    target.put("@/some", "k=1\t{\"a\":1}\n");
    let add = |input: &str| {
        target.command(&format!("run {job} --input {input} --output @/days --folders-by-key --reducers 1")).succeeds();
        names("@/days")
    };
    assert_eq!([add("@/none"), add("@/none")], ["_SUCCESS part-empty.parquet"; 2]);
    assert_eq!([add("@/some"), add("@/none")], ["_SUCCESS k=1/part-00000.parquet"; 2]);
}

fn a_command_for_each_file_takes_parquet_as_any_other_file(target: &Target) {
    put_parquet(target, "@/in/a", "n:int32", r#"{"n":1}"#);
    target.put("@/in/b", "no table");
    target.command("run --input @/in --output @/out --each-file").args(["cat {in} > {out}"]).succeeds();
    let mut copies = target.files("@/out");
    copies.remove("_SUCCESS");
    assert_eq!(copies, target.files("@/in"));
}

#[test]
fn partitions_are_not_added_to_a_table_with_fewer_keys() {
    let target = Target::local();
    target.put("@/in.jsonl", "{\"k\":\"a\",\"j\":\"z\",\"v\":1}\n");
    let convert = |output: &str, options: &str| {
        target.command(
            format!("run convert --input @/in.jsonl --output @/{output} --output-format parquet --overwrite {options}")
                .trim_end(),
        )
    };
    let (one_key, two_keys) = ("--folders-by-key --param key=k", "--folders-by-key --param key=k,j");
    for (output, first, second) in [("flat", "", one_key), ("keyed", one_key, two_keys)] {
        convert(output, first).succeeds();
        convert(output, second).fails("a table with fewer keys");
        convert(output, first).succeeds();
    }
}
