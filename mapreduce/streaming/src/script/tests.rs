//! Scripts on the real engine and real processes.

use std::collections::BTreeMap;

use chunkmill_task::formats::Format;
use chunkmill_task::in_memory::InMemoryJob;
use chunkmill_task::job_registry::JobRegistry;
use chunkmill_task::protocol::{JobConfig, Selection, SkippedRecord};

use super::Script;

const SUM: &str = r#"awk -F '\t' '{ n[$1] += $2 } END { for (key in n) print key "\t" n[key] }'"#;

fn mapper(command: &str) -> Script {
    Script { mapper: Some(command.into()), ..Script::default() }
}

fn trial(script: Script) -> InMemoryJob {
    let mut setup = JobConfig::default();
    script.configure(&mut setup);
    InMemoryJob::new(crate::register(JobRegistry::new()), setup)
}

fn failure(script: Script) -> String {
    trial(script).file("/a", "a\n").run().unwrap_err().to_string()
}

/// Several times what the pipes hold.
fn many_lines() -> String {
    format!("{}\n", "x".repeat(999)).repeat(3000)
}

#[test]
fn lines_are_sorted_by_key_alone_and_written_as_printed() {
    let script = Script { reducer: Some("cat".into()), ..mapper(r"printf 'b\t2\r\nb\t1\n\nb\na\t'") };
    assert_eq!(trial(script).file("/a", "").run().unwrap().text(), "\na\t\nb\t2\r\nb\t1\nb\n");
}

#[test]
fn lines_with_equal_partition_fields_meet_in_key_order() {
    let input: String = (0..200).rev().map(|n| format!("user{}\t{n:03}\tpage\n", n % 10)).collect();
    let script = Script { key_fields: Some(2), partition_fields: Some(1), ..mapper("cat") };
    let results = trial(script).reducers(3).split_bytes(500).file("/a", input).run().unwrap();
    let mut homes = BTreeMap::new();
    for (name, bytes) in results.files() {
        let lines: Vec<_> = str::from_utf8(bytes).unwrap().lines().collect();
        assert!(lines.is_sorted());
        lines.iter().for_each(|line| assert_eq!(*homes.entry(&line[..5]).or_insert(name), name));
    }
    assert_eq!((homes.len(), results.text().lines().count()), (10, 200));
}

#[test]
fn a_combiner_runs_on_every_spill_while_the_mapper_still_prints() {
    let script = Script { combiner: Some(SUM.into()), reducer: Some(format!("{SUM} | sort")), ..mapper("cat") };
    let results = trial(script).engine(256 << 10, false).file("/a", "a\t1\nb\t2\n".repeat(20_000)).run().unwrap();
    assert_eq!(results.text(), "a\t20000\nb\t40000\n");
    assert!((4..400).contains(&results.counter("task", "combine_output_records")));
}

#[test]
fn no_order_of_reading_and_printing_deadlocks() {
    let flood = "head -c 2000000 /dev/zero";
    for (command, output_bytes) in [
        ("cat".into(), 3_000_000),
        ("true".into(), 0),
        ("head -n 1".into(), 1000),
        (format!("{flood}; cat"), 5_000_000),
        (format!("exec <&-; {flood}"), 2_000_001),
        ("exec >&- 2>&-; cat >/dev/null".into(), 0),
        ("exec 3<&0; cat <&3 &".into(), 3_000_000),
    ] {
        let as_reducer = Script { reducer: Some(command.clone()), ..Script::default() };
        for (script, reducers) in [(mapper(&command), 0), (as_reducer, 1)] {
            let results = trial(script).reducers(reducers).file("/a", many_lines()).run().unwrap();
            assert_eq!(results.file("part-00000").unwrap().len(), output_bytes, "{command}");
            assert_eq!(results.counter("task", "map_input_records"), 3000, "{command}");
        }
    }
}

#[test]
fn formats_reach_a_script_as_lines() {
    let read = |format, bytes: &[u8]| {
        let job = trial(Script { with_path: true, ..mapper("cat") }).options(|setup| setup.input.format = Some(format));
        job.reducers(0).file("/a", bytes).run().unwrap().text()
    };
    assert_eq!(read(Format::Text, b"\xef\xbb\xbfa\r\n\rb"), "/a\ta\n/a\t\n/a\tb\n");
    assert_eq!(read(Format::Text, b"\xff\xfea\0\n\0"), "/a\ta\n");
    assert_eq!(read(Format::Csv, b"1,\"x\ny\"\r\n2,z\r\n"), "/a\t1,\"x\ny\"\n/a\t2,z\n");
    assert_eq!(read(Format::Jsonl, b"{}\r\n\r\n[1]"), "/a\t{}\n/a\t[1]\n");

    let error = trial(Script { with_path: true, ..mapper("cat") }).file("/a\tb", "x").run().unwrap_err();
    assert!(error.to_string().contains("holds a TAB"));
}

#[test]
fn a_selection_keeps_a_bad_record_from_the_mapper() {
    let job = trial(mapper("awk '/bad/ { exit 1 } 1'")).file("/a", "a\nbad\nc\n");
    let select = |trial, skip| {
        job.clone().selections(Selection { careful: true, trial, skip, ..Selection::default() }, Selection::default())
    };
    assert!(select(Some(0..1), vec![]).run().is_ok());
    assert!(select(Some(1..2), vec![]).run().is_err());
    let results = select(None, vec![1]).run().unwrap();
    assert_eq!(results.text(), "a\nc\n");
    assert_eq!(results.skipped, [SkippedRecord::Record { file_split: 0, offset: 2 }]);
}

#[test]
fn a_failure_names_the_command_and_how_it_ended() {
    assert_eq!(failure(mapper("exit 3")), "the mapper `exit 3` exited with status 3");
    assert!(failure(mapper("kill -SEGV $$")).ends_with("was killed by signal 11 (SIGSEGV)"));
    assert!(failure(mapper("cat | no-such-program")).contains("no-such-program was not found on this node's PATH"));
    assert!(failure(mapper("sh lost.sh")).ends_with("ship it with --file lost.sh"));
    assert_eq!(
        failure(mapper("false | sort")),
        "the mapper `false | sort` failed because `false` exited with status 1"
    );
    assert!(failure(mapper("no-such-program | cat")).contains("no-such-program was not found on this node's PATH"));
    assert!(failure(Script { combiner: Some("false".into()), ..mapper("cat") }).starts_with("the combiner `false`"));
}

#[test]
fn options_that_make_no_job_are_refused() {
    assert!(failure(mapper(" ")).starts_with("--mapper is empty"));
    assert!(failure(Script { key_fields: Some(0), ..mapper("cat") }).contains("count from 1"));
    assert!(failure(Script { partition_fields: Some(2), ..mapper("cat") }).contains("raise --key-fields"));
    let job = trial(Script { reducer: Some("cat".into()), ..mapper("cat") }).reducers(0).file("/a", "a\n");
    assert!(job.run().unwrap_err().to_string().contains("--reducers 0"));
}
