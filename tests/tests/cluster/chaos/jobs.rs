//! A client that counts words again and again. A job may fail while nodes are out, but never give a wrong answer.

use std::collections::BTreeMap;

use chunkmill_tests::Cluster;
use fastrand::Rng;

const INPUT_LINES: usize = 30_000;

pub struct JobClient<'a> {
    cluster: &'a Cluster,
    /// The lines of the right output, sorted.
    expected: Vec<String>,
    /// Each job's output folder, and whether its success was acknowledged.
    jobs: Vec<(String, bool)>,
}

impl<'a> JobClient<'a> {
    pub fn new(cluster: &'a Cluster, mut rng: Rng) -> Self {
        let text: String = (0..INPUT_LINES).map(|_| format!("w{} w{}\n", rng.u32(..10), rng.u32(..500))).collect();
        cluster.put("/words", &text);
        let mut counts = BTreeMap::new();
        text.split_whitespace().for_each(|word| *counts.entry(word).or_insert(0) += 1);
        let expected = counts.iter().map(|(word, count)| format!("{word}\t{count}")).collect();
        Self { cluster, expected, jobs: Vec::new() }
    }

    pub fn step(&mut self) {
        let output = format!("/counts/{}", self.jobs.len());
        let command = ["run", "wordcount", "--input", "/words", "--output", &output, "--reducers", "2", "--json"];
        let outcome = self.cluster.mapreduce(command).outcome();
        assert!(!outcome.stderr.contains("panicked"), "{outcome:?}");
        if outcome.status == Some(0) {
            assert_eq!(outcome.json()["counters"]["task"]["map_input_records"], INPUT_LINES, "{outcome:?}");
        } else {
            print!("{output}: {}", outcome.stderr);
        }
        self.jobs.push((output, outcome.status == Some(0)));
    }

    /// With the faults over, one more job must succeed, and every output must be right or, if in doubt, absent.
    pub fn audit(&mut self) {
        self.step();
        assert!(self.jobs.last().unwrap().1, "a job fails on a cluster that has healed");
        self.cluster.dfs(["get", "-r", "/counts", "."]).succeeds();
        for (output, acknowledged) in &self.jobs {
            let folder = self.cluster.path(&output[1..]);
            if *acknowledged || folder.exists() {
                let [success, parts @ ..] =
                    ["_SUCCESS", "part-00000", "part-00001"].map(|name| self.cluster.read(folder.join(name)));
                let mut lines: Vec<_> = str::from_utf8(&parts.concat()).unwrap().lines().map(str::to_owned).collect();
                lines.sort();
                assert!(success.is_empty() && lines == self.expected, "{output} is wrong");
            }
        }
    }

    /// How many succeeded, and how many did not.
    pub fn tally(&self) -> (usize, usize) {
        let succeeded = self.jobs.iter().filter(|(_, acknowledged)| *acknowledged).count();
        (succeeded, self.jobs.len() - succeeded)
    }
}
