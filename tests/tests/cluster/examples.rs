//! The examples of Rust jobs, shipped with `--program`, and the manual's first job as a crate of its own.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use chunkmill_tests::{Cluster, Sandbox, example};
use serde_json::Value;

fn run(cluster: &Cluster, name: &str, arguments: &str) -> Value {
    cluster.mapreduce(["run", "--program"]).args([example(name)]).args(arguments.split(' ')).json()
}

fn sorted_lines(bytes: Vec<u8>) -> Vec<String> {
    let mut lines = Vec::from_iter(String::from_utf8(bytes).unwrap().lines().map(String::from));
    lines.sort();
    lines
}

fn counted<'a>(items: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_insert(0) += 1);
    counts.iter().map(|(item, count)| format!("{item}\t{count}")).collect()
}

#[test]
fn the_examples_run_on_a_cluster() {
    let cluster = Cluster::start("--nodes 2");
    wordcount(&cluster);
    join(&cluster);
    fastq(&cluster);
    pagerank(&cluster);
}

fn wordcount(cluster: &Cluster) {
    let text: String = (0..20_000u64).map(|number| format!("w{} the\n", number * number % 701)).collect();
    cluster.put("/book", &text);
    let report = run(cluster, "wordcount", "--input /book --output /counts --reducers 2");
    assert_eq!(report["maps"], 3);
    assert_eq!(sorted_lines(cluster.cat("/counts/part-*")), counted(text.split_whitespace()));
}

fn join(cluster: &Cluster) {
    cluster.put("/shop/customers/all.csv", "10,\"Lovelace,\nAda\"\r\n9,Grace\r\n");
    cluster.put("/shop/orders/a.csv", "10,2026-03-01,5\n4,2026-01-01,1\n");
    cluster.put("/shop/orders/b.csv", "9,2026-02-01,7.5\n10,2026-01-31,20\n");
    let report = run(cluster, "join", "--input /shop --param customers=/shop/customers --output /joined");
    let expected =
        "9,Grace,2026-02-01,7.5\n10,\"Lovelace,\nAda\",2026-01-31,20.0\n10,\"Lovelace,\nAda\",2026-03-01,5.0\n";
    assert_eq!(String::from_utf8(cluster.cat("/joined/part-*")).unwrap(), expected);
    assert_eq!(report["counters"]["join"]["orders_without_customer"], 1);
}

fn fastq(cluster: &Cluster) {
    let mut rng = fastrand::Rng::with_seed(1);
    let reads: Vec<String> =
        (0..1000).map(|_| (0..40).map(|_| ['A', 'C', 'G', 'T', 'N'][rng.usize(..5)]).collect()).collect();
    let file: String = reads.iter().map(|bases| format!("@read\n{bases}\n+\n{}\n", "@".repeat(40))).collect();
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(file.as_bytes()).unwrap();
    cluster.put("/reads/plain.fastq", file);
    cluster.put("/reads/packed.fastq.gz", packed.finish().unwrap());

    let report = run(cluster, "fastq", "--input /reads --param k=3 --output /kmers");
    assert_eq!(report["maps"], 3);
    let kmers = reads.iter().chain(&reads).flat_map(|bases| (0..38).map(|start| &bases[start..start + 3]));
    assert_eq!(sorted_lines(cluster.cat("/kmers/part-*")), counted(kmers.filter(|kmer| !kmer.contains('N'))));
}

fn pagerank(cluster: &Cluster) {
    // Page 4 has no links, and no line of its own.
    let links: [&[usize]; 5] = [&[1, 2, 3, 4], &[0, 2, 4], &[0, 1, 3], &[0, 1, 2], &[]];
    cluster.put("/links", "0 1 2 3\n1 0 2 4\n\n2 0 1 3\n3 0 1 2\n0 4\n");
    let mut expected = [1.0; 5];
    for _ in 0..200 {
        let share = |from: usize, to| match links[from] {
            [] => expected[from] / 5.0,
            targets if targets.contains(&to) => expected[from] / targets.len() as f64,
            _ => 0.0,
        };
        expected = std::array::from_fn(|to| 0.15 + 0.85 * (0..5).map(|from| share(from, to)).sum::<f64>());
    }

    cluster.run(example("pagerank")).args([cluster.folder()]).args(["/links", "/pagerank"]).succeeds();
    let ranks = sorted_lines(cluster.cat("/pagerank/ranks/part-*"));
    assert_eq!(ranks.len(), expected.len());
    for (page, (line, expected)) in ranks.iter().zip(expected).enumerate() {
        let rank: f64 = line.strip_prefix(&format!("{page}\t")).unwrap().parse().unwrap();
        assert!((rank - expected).abs() < 2e-3, "{line} is not {expected}");
    }
}

/// The first fenced block of a language.
fn block<'a>(page: &'a str, language: &str) -> &'a str {
    let (_, rest) = page.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0
}

#[test]
fn the_manuals_first_job_builds_outside_the_workspace() {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let manual = std::fs::read_to_string(repository.join("docs/jobs.md")).unwrap();
    let dependencies = block(&manual, "toml").replace("../chunkmill", repository.to_str().unwrap());
    let sandbox = Sandbox::new();
    sandbox.write("job/Cargo.toml", format!("[package]\nname = \"wordcount\"\nedition = \"2024\"\n{dependencies}"));
    sandbox.write("job/src/main.rs", block(&manual, "rust,no_run"));
    // The workspace's versions need no download, and what is built of them is kept for the next run.
    sandbox.write("job/Cargo.lock", std::fs::read(repository.join("Cargo.lock")).unwrap());
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("outside");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--offline", "--config", "profile.dev.debug=false", "--target-dir"]).arg(&target);
    let built = cargo.env("CARGO_INCREMENTAL", "0").current_dir(sandbox.path("job")).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));

    let linked = String::from_utf8(sandbox.read("job/Cargo.lock")).unwrap();
    for heavy in ["tokio", "quinn", "sled"] {
        assert!(!linked.contains(&format!("name = \"{heavy}\"")), "a job links {heavy}");
    }
    sandbox.write("books/play.txt", "to be or\nnot to be\n");
    let run = sandbox.mapreduce(["run", "--local", "--input", "books", "--output", "counts", "--program"]);
    run.args([target.join("debug/wordcount")]).succeeds();
    assert_eq!(sandbox.read("counts/part-00000"), b"be\t2\nnot\t1\nor\t1\nto\t2\n");
}
