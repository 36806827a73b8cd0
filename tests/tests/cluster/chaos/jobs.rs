//! Clients that count words again and again. A job may fail while nodes are out, but never give a wrong answer.

use std::collections::BTreeMap;
use std::path::PathBuf;

use chunkmill_tests::{Cluster, Outcome, python};
use fastrand::Rng;

const INPUT_LINES: usize = 30_000;
/// Two jobs, with the first one's result in a hold between them.
const PROGRAM: &str = r#"
import sys
import chunkmill as cm

words = cm.connect(reducers=2).read_text(sys.argv[1]).flat_map(str.split)
counts = words.count_by(lambda word: word).sort()
counts.map(lambda pair: f"{pair[0]}\t{pair[1]}").write_text(sys.argv[2])
"#;

pub enum Kind {
    BuiltIn,
    /// With the interpreter that has the package's libraries.
    Python(PathBuf),
}

pub struct JobClient<'a> {
    cluster: &'a Cluster,
    kind: Kind,
    /// Holds its outputs, and names its input.
    folder: &'static str,
    /// The lines of the right output, sorted.
    expected: Vec<String>,
    /// Each job's output folder, and whether its success was acknowledged.
    jobs: Vec<(String, bool)>,
}

impl<'a> JobClient<'a> {
    pub fn new(cluster: &'a Cluster, kind: Kind, mut rng: Rng) -> Self {
        let folder = if matches!(kind, Kind::BuiltIn) { "/counts" } else { "/python-counts" };
        let text: String = (0..INPUT_LINES).map(|_| format!("w{} w{}\n", rng.u32(..10), rng.u32(..500))).collect();
        cluster.put(&format!("{folder}.txt"), &text);
        cluster.write("count.py", PROGRAM);
        let mut counts = BTreeMap::new();
        text.split_whitespace().for_each(|word| *counts.entry(word).or_insert(0) += 1);
        let expected = counts.iter().map(|(word, count)| format!("{word}\t{count}")).collect();
        Self { cluster, kind, folder, expected, jobs: Vec::new() }
    }

    pub fn step(&mut self) {
        let (input, output) = (format!("{}.txt", self.folder), format!("{}/{}", self.folder, self.jobs.len()));
        let outcome = match &self.kind {
            Kind::BuiltIn => self.run_built_in(&input, &output),
            Kind::Python(interpreter) => {
                let run = self.cluster.run(interpreter).args(["-B", "count.py", &input, &output]);
                run.env("PYTHONPATH", python::PACKAGE_FOLDER).outcome()
            }
        };
        assert!(!outcome.stderr.contains("panicked"), "{outcome:?}");
        if outcome.status != Some(0) {
            print!("{output}: {}", outcome.stderr);
        }
        self.jobs.push((output, outcome.status == Some(0)));
    }

    /// Every third job has enough tasks for nodes to merge their map outputs.
    fn run_built_in(&self, input: &str, output: &str) -> Outcome {
        let shape = if self.jobs.len() % 3 == 1 { "--reducers 48 --split-size 10KiB" } else { "--reducers 2" };
        let run = self.cluster.mapreduce(["run", "wordcount", "--input", input, "--output", output, "--json"]);
        let outcome = run.args(shape.split(' ')).outcome();
        if outcome.status == Some(0) {
            assert_eq!(outcome.json()["counters"]["task"]["map_input_records"], INPUT_LINES, "{outcome:?}");
        }
        outcome
    }

    /// With the faults over, one more job must succeed, and every output must be right or, if in doubt, absent.
    pub fn audit(&mut self) {
        self.step();
        assert!(self.jobs.last().unwrap().1, "a job fails on a cluster that has healed");
        self.cluster.dfs(["get", "-r", self.folder, "."]).succeeds();
        for (output, acknowledged) in &self.jobs {
            let folder = self.cluster.path(&output[1..]);
            if *acknowledged || folder.exists() {
                assert_eq!(self.cluster.read(folder.join("_SUCCESS")), b"");
                let files = folder.read_dir().unwrap().map(|entry| self.cluster.read(entry.unwrap().path()));
                let text = String::from_utf8(files.flatten().collect()).unwrap();
                let mut lines = Vec::from_iter(text.lines());
                lines.sort_unstable();
                assert!(lines == self.expected, "{output} is wrong");
            }
        }
    }

    pub fn tally(&self) -> String {
        let succeeded = self.jobs.iter().filter(|(_, acknowledged)| *acknowledged).count();
        let what = if matches!(self.kind, Kind::BuiltIn) { "jobs" } else { "Python programs" };
        format!("{succeeded} {what} succeeded and {} failed", self.jobs.len() - succeeded)
    }
}
