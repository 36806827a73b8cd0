//! Each built-in job against an obvious implementation, for several numbers of reducers.

use std::collections::{BTreeMap, BTreeSet};

use chunkmill_task::in_memory::InMemoryJob;
use chunkmill_task::protocol;

fn trial(job: &str) -> InMemoryJob {
    InMemoryJob::new(crate::program(), protocol::JobConfig { job: Some(job.into()), ..Default::default() })
        .split_bytes(300)
}

/// Lines of few different words, some of them empty.
fn text() -> String {
    let pieces = ["a ", "ab ", "b\t", "é ", "a-word-too-long-for-a-slot ", "\n", "b\n"];
    (0..700usize).map(|number| pieces[number * number % 1009 % pieces.len()]).chain(["\n"]).collect()
}

fn joined(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    lines.into_iter().map(|line| format!("{}\n", line.as_ref())).collect()
}

fn sorted(text: &str) -> String {
    let mut lines = Vec::from_iter(text.lines());
    lines.sort_unstable();
    joined(lines)
}

#[test]
fn wordcount_sort_and_distinct_agree_with_the_standard_library() {
    let text = text();
    let mut counts = BTreeMap::new();
    text.split_whitespace().for_each(|word| *counts.entry(word).or_insert(0) += 1);
    let counts = joined(counts.iter().map(|(word, count)| format!("{word}\t{count}")));
    for reducers in [1, 4] {
        let run = |job| trial(job).file("in", &text).reducers(reducers).run().unwrap().text();
        assert_eq!(sorted(&run("wordcount")), counts);
        assert_eq!(run("sort"), sorted(&text));
        assert_eq!(sorted(&run("distinct")), joined(BTreeSet::from_iter(text.lines())));
    }
}

#[test]
fn sort_spreads_its_lines_over_the_parts() {
    let text = joined((0..1000).map(|number| format!("https://example.org/{}", number * 7919 % 1000)));
    let results = trial("sort").file("in", &text).split_bytes(5000).reducers(4).run().unwrap();
    let lines = results.files().map(|(_, part)| part.iter().filter(|&&byte| byte == b'\n').count());
    assert_eq!(Vec::from_iter(lines), [250; 4]);
}

#[test]
fn grep_matches_line_by_line_and_keeps_the_order() {
    let text = text();
    for pattern in ["ab", "", "^$", "^a ", "b$", r"b\s+a", "a[^x]*é", r"\Ab", r"b\z", "(?-m)^é", r"\bb\b", "none"] {
        let regex = regex::Regex::new(pattern).unwrap();
        let expected = joined(text.lines().filter(|line| regex.is_match(line)));
        for reducers in [0, 1, 3] {
            let results = trial("grep").param("pattern", pattern).file("in", &text).reducers(reducers).run().unwrap();
            assert_eq!(results.text(), expected, "{pattern:?} with {reducers} reducers");
        }
    }
}

#[test]
fn top_gives_the_largest_counts_with_ties_by_key() {
    let top = trial("top").file("a", "x\t2\nb\t10\n\nz\t-1\n").file("b", "a\tb\t10\r\nw\t2\r\nw\t2\r\n");
    for reducers in [1, 3] {
        assert_eq!(top.clone().param("n", 3).reducers(reducers).run().unwrap().text(), "a\tb\t10\nb\t10\nw\t2\n");
    }
    assert_eq!(top.run().unwrap().text().lines().count(), 6);
    assert_eq!(top.clone().param("n", 0).run().unwrap().text(), "");
    assert!(top.clone().reducers(0).run().unwrap_err().to_string().contains("--reducers 0"));
    assert!(top.file("c", "k\t1\nprose\n").run().unwrap_err().to_string().starts_with("c, byte 4: top reads"));
}

#[test]
fn index_lists_each_file_once() {
    let results = trial("index").file("/b", "x y\nx\n").file("/a", "y z\ny\n").split_bytes(3).run().unwrap();
    assert_eq!(results.text(), "x\t/b\ny\t/a,/b\nz\t/a\n");
}

#[test]
fn a_kv_file_is_read_as_the_text_that_it_shows() {
    let kv = b"CMILLKV\x01\x04\0\0\0\x92\xa1b\x07\x04\0\0\0\x92\xa1a\x09";
    for job in ["wordcount", "top", "sort", "grep", "distinct", "index"] {
        let trial = if job == "grep" { trial(job).param("pattern", "^a") } else { trial(job) };
        let expected = trial.clone().file("in", "b\t7\na\t9\n").run().unwrap().text();
        let typed = trial.options(|setup| setup.input.format = Some(protocol::Format::Kv)).file("in", kv);
        assert_eq!(typed.run().unwrap().text(), expected, "{job}");
    }
}

#[test]
fn mistakes_are_refused_before_any_task() {
    let refusal = |trial: InMemoryJob| trial.run().unwrap_err().to_string();
    assert!(refusal(trial("wc")).starts_with("unknown job \"wc\"; the jobs are: wordcount, top"));
    assert_eq!(refusal(trial("top").param("N", 3)), "unknown parameter \"N\"; the job takes n");
    assert!(refusal(trial("top").param("n", "ten")).starts_with("bad parameter n=ten"));
    assert_eq!(
        refusal(trial("grep").param("patern", "x")),
        "the job needs --param pattern=VALUE (it was given \"patern\")"
    );
    assert!(refusal(trial("grep").param("pattern", "(")).contains("unclosed group"));
}
