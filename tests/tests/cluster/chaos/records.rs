//! Clients that append to one file, and pack and thin out small files, so that compaction runs amid the faults too.

use std::collections::BTreeSet;

use chunkmill_tests::Cluster;

const LOG: &str = "/records/log";
const PACKED_FILES: usize = 20;

pub struct RecordClient<'a> {
    cluster: &'a Cluster,
    name: String,
    sent: usize,
    /// The numbers of the records that must be in the log. Any other that was sent may be.
    pub acknowledged: BTreeSet<usize>,
    /// The folders whose first file must exist.
    packs: Vec<String>,
}

impl<'a> RecordClient<'a> {
    pub fn new(cluster: &'a Cluster, number: u64) -> Self {
        let name = format!("appender-{number}");
        let mut client = Self { cluster, name, sent: 0, acknowledged: BTreeSet::new(), packs: Vec::new() };
        for file in 0..PACKED_FILES {
            cluster.write(format!("{}/{file:02}", client.name), client.record(file));
        }
        client.step();
        assert_eq!((client.acknowledged.len(), client.packs.len()), (1, 1));
        client
    }

    fn record(&self, number: usize) -> String {
        format!("{} {number} {}\n", self.name, "x".repeat(number * 37 % 900))
    }

    fn succeeds(&self, words: &[&str], input: &str) -> bool {
        let outcome = self.cluster.dfs(words).stdin(input).outcome();
        print!("{}", outcome.stderr);
        outcome.status == Some(0)
    }

    pub fn step(&mut self) {
        if self.succeeds(&["append", "-", LOG], &self.record(self.sent)) {
            self.acknowledged.insert(self.sent);
        }
        let folder = format!("/records/{}-{}", self.name, self.sent);
        if self.sent.is_multiple_of(10) && self.succeeds(&["put", "-r", &self.name, &folder], "") {
            self.succeeds(&["rm", &format!("{folder}/?[1-9]")], "");
            self.packs.push(folder);
        }
        self.sent += 1;
    }

    pub fn audit(&self) {
        let log = String::from_utf8(self.cluster.cat(LOG)).unwrap();
        let mut found = BTreeSet::new();
        for line in log.split_inclusive('\n') {
            assert!(line.starts_with("appender-"), "{line:?} is a part of a record");
            if let Some(rest) = line.strip_prefix(&format!("{} ", self.name)) {
                let number = rest.split(' ').next().unwrap().parse().unwrap();
                assert!(line == self.record(number) && found.insert(number), "{line:?} is torn or repeated");
            }
        }
        assert!(found.is_superset(&self.acknowledged), "acknowledged records are missing");
        let firsts = self.cluster.dfs(["cat"]).args(self.packs.iter().map(|folder| format!("{folder}/?0"))).succeeds();
        assert_eq!(firsts.text(), (self.record(0) + &self.record(10)).repeat(self.packs.len()));
    }
}
