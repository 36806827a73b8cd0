//! A client that writes, renames, removes and reads files in a folder of its own, and knows what must be there.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use chunkmill_tests::{Cluster, Run, Signal, random_bytes};
use fastrand::Rng;

const MAX_FILES: usize = 40;
const LARGEST_FILE_BYTES: u64 = 300_000;
/// What an outage cannot explain. A change that is applied twice, or undone, shows as one of these.
const WRONG_ANSWERS: [&str; 4] = ["no such file", "already exists", "removed or replaced", "panicked"];

/// A file's bytes all follow from one number.
#[derive(Clone, Copy, Debug)]
pub struct Content(u64);

impl Content {
    fn bytes(self) -> Vec<u8> {
        random_bytes(self.0, (self.0 % LARGEST_FILE_BYTES) as usize)
    }
}

/// The names that a change touches, with what each holds before it and after it.
type Change = Vec<(String, [Option<Content>; 2])>;

pub struct FileClient<'a> {
    cluster: &'a Cluster,
    rng: Rng,
    folder: String,
    names: u64,
    files: BTreeMap<String, Content>,
    /// Changes that were not acknowledged. Each may happen whole or not at all, so its names are never used again.
    pub doubts: Vec<Change>,
    pub acknowledged: usize,
    pub reads: usize,
    pub failed_reads: usize,
}

impl<'a> FileClient<'a> {
    pub fn new(cluster: &'a Cluster, number: u64, rng: Rng) -> Self {
        let (folder, files, doubts) = (format!("/client-{number}"), BTreeMap::new(), Vec::new());
        let mut client =
            Self { cluster, rng, folder, names: 0, files, doubts, acknowledged: 0, reads: 0, failed_reads: 0 };
        let (name, content) = (client.new_name(), Content(client.rng.u64(..)));
        cluster.put(&name, content.bytes());
        client.files.insert(name, content);
        client
    }

    pub fn step(&mut self) {
        let (new_name, new) = (self.new_name(), Content(self.rng.u64(..)));
        let existing = self.rng.choice(&self.files).map(|(name, content)| (name.clone(), *content));
        let dfs = |words: &[&str]| self.cluster.dfs(words);
        let (run, change) = match (self.rng.u32(..10), existing) {
            (0..3, Some((name, old))) => return self.read(&name, old),
            (3..5, Some((name, old))) => {
                (dfs(&["mv", &name, &new_name]), vec![(name, [Some(old), None]), (new_name, [None, Some(old)])])
            }
            (5, Some((name, old))) => {
                (dfs(&["put", "-f", "-", &name]).stdin(new.bytes()), vec![(name, [Some(old), Some(new)])])
            }
            (lot, Some((name, old))) if lot == 6 || self.files.len() >= MAX_FILES => {
                (dfs(&["rm", &name]), vec![(name, [Some(old), None])])
            }
            _ => (dfs(&["put", "-", &new_name]).stdin(new.bytes()), vec![(new_name, [None, Some(new)])]),
        };
        self.attempt(run, change);
    }

    fn new_name(&mut self) -> String {
        self.names += 1;
        format!("{}/{}", self.folder, self.names)
    }

    fn attempt(&mut self, run: Run, change: Change) {
        let running = run.spawn();
        if self.rng.u32(..30) == 0 {
            std::thread::sleep(Duration::from_millis(self.rng.u64(..60)));
            running.signal(Signal::KILL);
        }
        let outcome = running.wait();
        assert!(!WRONG_ANSWERS.iter().any(|answer| outcome.stderr.contains(answer)), "{outcome:?}");
        self.files.retain(|name, _| change.iter().all(|(touched, _)| touched != name));
        if outcome.status == Some(0) {
            self.files.extend(change.into_iter().filter_map(|(name, [_, after])| Some((name, after?))));
            self.acknowledged += 1;
        } else {
            print!("{}", outcome.stderr);
            self.doubts.push(change);
        }
    }

    /// A read may fail while nodes are out, but no byte that it gives may be wrong.
    fn read(&mut self, name: &str, content: Content) {
        let (outcome, expected) = (self.cluster.dfs(["cat", name]).outcome(), content.bytes());
        assert!(!WRONG_ANSWERS.iter().any(|answer| outcome.stderr.contains(answer)), "{}", outcome.stderr);
        if outcome.status == Some(0) {
            assert!(outcome.stdout == expected, "{name} is not what was acknowledged");
            self.reads += 1;
        } else {
            assert!(expected.starts_with(&outcome.stdout), "{name} gave wrong bytes before it failed");
            print!("{}", outcome.stderr);
            self.failed_reads += 1;
        }
    }

    /// Holds the whole folder against the record.
    pub fn audit(&mut self) {
        self.cluster.dfs(["get", "-r", &self.folder, "."]).succeeds();
        let mut found = BTreeMap::new();
        for file in fs::read_dir(self.cluster.path(&self.folder[1..])).unwrap().map(Result::unwrap) {
            found.insert(format!("{}/{}", self.folder, file.file_name().display()), fs::read(file.path()).unwrap());
        }
        for (name, content) in &self.files {
            assert!(found.remove(name) == Some(content.bytes()), "{name} is not what was acknowledged");
        }
        for change in &self.doubts {
            let now: Vec<_> = change.iter().map(|(name, _)| found.remove(name)).collect();
            let is_at = |side: usize| change.iter().map(|(_, sides)| sides[side].map(Content::bytes)).eq(now.clone());
            assert!(is_at(0) || is_at(1), "{change:?} happened in part");
        }
        assert!(found.is_empty(), "these should not exist: {:?}", found.keys());
    }
}
