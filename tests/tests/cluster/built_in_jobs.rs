//! The six built-in jobs against results that are worked out here, on ordinary and on awkward input.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use chunkmill_tests::{Cluster, seed, skip};
use serde_json::json;

use crate::target::{Target, count_lines, on_both, prose, sorted_lines, word_counts};

on_both!(each_gives_the_independent_result, awkward_input_just_works);

fn joined<'a>(lines: impl IntoIterator<Item = &'a str>) -> String {
    lines.into_iter().flat_map(|line| [line, "\n"]).collect()
}

fn top(counts: BTreeMap<&[u8], u64>, n: usize) -> Vec<u8> {
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(word, count)| (Reverse(count), word));
    count_lines(counts.into_iter().take(n))
}

fn each_gives_the_independent_result(target: &Target) {
    let seed = seed();
    let files = [("@/in/a", prose(seed, 200_000)), ("@/in/deep/er/b", prose(!seed, 9_000)), ("@/in/z", prose(1, 50))];
    files.iter().for_each(|(path, text)| target.put(path, text));
    target.put("@/in/_hidden", "never read\n");
    let text: String = files.iter().map(|(_, text)| text.as_str()).collect();
    let run = |job: &str, output: &str| {
        target.command(&format!("run {job} --input @/in --output {output} --split-size 64KiB")).json()
    };

    let (report, counts) = (run("wordcount --reducers 3", "@/counts"), word_counts(text.as_bytes()));
    assert_eq!(sorted_lines(&target.bytes("@/counts")), sorted_lines(&count_lines(counts.clone())));
    let parts = target.files("@/counts");
    assert_eq!(Vec::from_iter(parts.keys()), ["_SUCCESS", "part-00000", "part-00001", "part-00002"]);
    assert!(parts.values().skip(1).all(|part| !part.is_empty() && sorted_lines(part).concat() == *part));
    assert_eq!([&report["state"], &report["error"]], [&json!("succeeded"), &json!(null)]);
    assert_eq!([&report["maps_done"], &report["reduces_done"]], [&report["maps"], &json!(3)]);
    let counters = &report["counters"]["task"];
    assert_eq!(counters["map_input_records"], text.lines().count());
    assert_eq!(counters["map_output_records"], counts.values().sum::<u64>());
    assert_eq!(counters["output_records"], counts.len());

    target.command("run top --param n=25 --input @/counts --output @/top").succeeds();
    assert_eq!(target.bytes("@/top"), top(counts, 25));

    run("sort --reducers 4", "@/sorted");
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    assert_eq!(target.text("@/sorted"), joined(lines.clone()));
    assert!(target.files("@/sorted").values().all(|part| part.len() < text.len() / 2), "the ranges are uneven");

    run("distinct --reducers 2", "@/distinct");
    lines.dedup();
    assert_eq!(sorted_lines(&target.bytes("@/distinct")), sorted_lines(joined(lines).as_bytes()));

    let matching = joined(text.lines().filter(|line| line.starts_with("é1") || line.contains("W2a")));
    for (reducers, output) in [("", "@/found"), ("--reducers 2", "@/found-in-two")] {
        run(&format!("grep --param 'pattern=^é1|W2a' {reducers}"), output);
        assert_eq!(target.text(output), matching);
    }

    run("index", "@/index");
    let mut index: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (path, text) in &files {
        text.split_whitespace().for_each(|word| _ = index.entry(word).or_default().insert(target.at(path)));
    }
    let line = |(word, paths)| format!("{word}\t{}\n", Vec::<String>::from_iter(paths).join(","));
    assert_eq!(target.text("@/index"), index.into_iter().map(line).collect::<String>());
    target.wait_until_tidy();
}

fn awkward_input_just_works(target: &Target) {
    let long = "long".repeat(50_000);
    target.put("@/Ünï 文/empty", "");
    target.put("@/Ünï 文/größe [1].txt", format!("b\n{long}\na"));
    target.put("@/Ünï 文/saved on windows", b"\xef\xbb\xbfd\r\n\xff\xfe\rc\r\n");
    target.command("run sort --input '@/Ünï 文' --output '@/出 力/x' --split-size 64KiB --reducers 2").succeeds();
    assert!(target.bytes("@/出 力/x") == [b"a\nb\nc\nd\n", long.as_bytes(), b"\n\xff\xfe\n"].concat());

    let twice = "run sort --input '@/Ünï 文/größe [1].txt' '@/*/gr*' --output @/once";
    assert_eq!(target.command(twice).json()["counters"]["task"]["map_input_records"], 3);

    for job in ["wordcount", "sort --reducers 2", "top", "grep --param pattern=x"] {
        target.command(&format!("run {job} --input '@/Ünï 文/empty' --output @/nothing --overwrite")).succeeds();
        assert_eq!(target.text("@/nothing"), "");
    }
    target.put("@/bare/_SUCCESS", "");
    target.command("run wordcount --input @/bare --output @/none").outcome().expect(0, "the input holds no files");
    assert_eq!(target.text("@/none"), "");
}

#[test]
fn a_dictionary_is_counted_beside_its_replicas() {
    let Ok(packed) = std::fs::File::open("/usr/share/dictd/gcide.dict.dz") else {
        return skip("needs Debian's package dict-gcide");
    };
    let mut text = Vec::new();
    flate2::read::GzDecoder::new(packed).read_to_end(&mut text).unwrap();
    assert!(str::from_utf8(&text).is_err());
    let cluster = Cluster::start("--nodes 6 --racks 2 --set chunk-size=1MiB");
    cluster.write("gcide.txt", &text);
    cluster.dfs(["put", "gcide.txt", "/gcide.txt"]).succeeds();
    let report = cluster.mapreduce(["run", "wordcount", "--input", "/gcide.txt", "--output", "/counts"]).json();
    cluster.mapreduce(["run", "top", "--param", "n=100", "--input", "/counts", "--output", "/top"]).succeeds();
    cluster.dfs(["get", "-r", "/counts", "/top", "."]).succeeds();

    let counts = word_counts(&text);
    assert!(cluster.read("counts/part-00000") == count_lines(counts.clone()));
    assert_eq!(cluster.read("top/part-00000"), top(counts, 100));
    let maps = text.len().div_ceil(1 << 20) as u64;
    assert_eq!(report["maps"], maps);
    assert!(report["locality"]["node"].as_u64().unwrap() * 10 >= maps * 9, "{report}");
}
