//! The manifest of an incremental run: what it read, and which output files came of which input. From it the next run
//! finds the output files that it can reuse, and says why the rest ran again.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use chunkmill_state::{Digest, DigestHasher, DigestedMap, PagedList};
use serde::{Deserialize, Serialize};

use crate::ids::JobId;
use crate::{ColumnReports, Counters, round_robin};

/// The oldest runs of the owner who has most are forgotten while there are more than these, or while together they list
/// more files and results.
const MAX_EARLIER_RUNS: usize = 256;
const MAX_EARLIER_ITEMS: usize = 4_000_000;
/// So many bytes of reported columns count as one of those.
const BYTES_PER_ITEM: u64 = 64;

/// It grows over several log entries: the reused results come before the maps, and all else after them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    /// How much input each group of small files holds on average.
    pub group_bytes: u64,
    /// The [`ManifestHeader::table_schema`] of the run whose results are reused.
    pub reused_schema: u128,
    pub reused: PagedList<MapResult>,
    pub header: Option<Arc<ManifestHeader>>,
    pub files: PagedList<ManifestFile>,
    pub computed: PagedList<MapResult>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ManifestHeader {
    /// A hash of everything that affects a map's result, except its input.
    pub key: u128,
    /// Some of the things that went into the key, each with a hash of its own, so that a change can be named.
    pub settings: Vec<(String, u128)>,
    /// A hash of the schema that was inferred for all parts, or of none.
    pub table_schema: u128,
    /// Why maps ran and were not reused, for people to read.
    pub rerun_reasons: Vec<String>,
}

/// Hashes of an input file's path and of its content. They serve only to explain a rerun.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManifestFile {
    pub path: u64,
    pub content: u64,
}

/// What came of one split or, under `--each-file`, of one file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MapResult {
    /// A hash of that input.
    pub key: u128,
    pub is_reusable: bool,
    /// The name of each output file, with the stamp of its content.
    pub files: Vec<(String, u128)>,
    /// Present for a map of a job without reducers.
    pub map: Option<Box<FinishedMap>>,
}

/// What it takes to commit a map without running it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FinishedMap {
    pub number: u32,
    /// Its code asked for that number, so it can stand for no other map.
    pub used_number: bool,
    /// How many of its files, from the first on, are part files, which are named after its number.
    pub parts: u32,
    pub node: String,
    pub counters: Counters,
}

/// A result to take over from an earlier run's output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReusedResult {
    /// As it is in this run.
    pub result: MapResult,
    /// The earlier names of its part files. Its other files keep their names.
    pub earlier_parts: Vec<String>,
    /// What its map inferred from its rows.
    pub columns: Option<String>,
}

/// An incremental job that has succeeded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EarlierRun {
    pub job: JobId,
    pub owner: String,
    pub output: String,
    pub manifest: Manifest,
    pub columns: ColumnReports,
}

/// The latest incremental run of each owner into each output folder, numbered in the order in which they ended.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct EarlierRuns(DigestedMap<u64, Arc<EarlierRun>>);

impl Manifest {
    pub fn results(&self) -> impl Iterator<Item = &MapResult> {
        self.reused.iter().chain(self.computed.iter())
    }
}

impl EarlierRun {
    fn items(&self) -> usize {
        let Manifest { files, reused, computed, .. } = &self.manifest;
        files.len() + reused.len() + computed.len() + (self.columns.bytes() / BYTES_PER_ITEM) as usize
    }
}

impl EarlierRuns {
    /// Oldest first.
    pub fn all(&self) -> impl Iterator<Item = &EarlierRun> {
        self.0.iter().map(|(_, run)| &**run)
    }

    pub fn remember(&mut self, run: EarlierRun) {
        let earlier = Vec::from_iter(self.0.iter().map(|(number, run)| (*number, run.clone())));
        let (mut runs, mut items) = (1, run.items());
        for (number, other) in round_robin(earlier.iter().rev(), |(_, other)| &other.owner) {
            let is_replaced = other.owner == run.owner && other.output == run.output;
            if !is_replaced {
                (runs, items) = (runs + 1, items + other.items());
            }
            if is_replaced || runs > MAX_EARLIER_RUNS || items > MAX_EARLIER_ITEMS {
                self.0.remove(number);
            }
        }
        self.0.insert(earlier.last().map_or(0, |(number, _)| number + 1), Arc::new(run));
    }
}

impl Digest for ManifestFile {}

impl Digest for MapResult {}

impl Digest for Manifest {
    fn feed(&self, hasher: &mut DigestHasher) {
        self.reused.feed(hasher.add(&(
            self.group_bytes,
            self.reused_schema,
            self.header.as_ref().map(|header| header.key),
        )));
        self.files.feed(hasher);
        self.computed.feed(hasher);
    }
}

impl Digest for EarlierRun {
    fn feed(&self, hasher: &mut DigestHasher) {
        self.manifest.feed(hasher.add(&(self.job, &self.owner, &self.output)));
        self.columns.feed(hasher);
    }
}

impl Digest for EarlierRuns {
    fn feed(&self, hasher: &mut DigestHasher) {
        self.0.feed(hasher);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_replaces_the_one_with_its_output_and_the_oldest_are_forgotten() {
        let mut runs = EarlierRuns::default();
        let mut remember = |number: u64, output: u64| {
            let (job, output) = (JobId { number, era: 0 }, format!("/{output}"));
            let (manifest, columns) = Default::default();
            runs.remember(EarlierRun { job, owner: "ada".into(), output, manifest, columns });
            Vec::from_iter(runs.all().map(|run| run.job.number))
        };
        assert_eq!([remember(1, 1), remember(2, 2), remember(3, 1)], [vec![1], vec![1, 2], vec![2, 3]]);
        let last = (4..400).map(|number| remember(number, number)).fold(Vec::new(), |_, kept| kept);
        assert_eq!(last, Vec::from_iter(400 - MAX_EARLIER_RUNS as u64..400));
    }

    #[test]
    fn one_owners_runs_push_out_no_others() {
        let mut runs = EarlierRuns::default();
        for number in 0..400 {
            let (job, owner) = (JobId { number, era: 0 }, if number == 0 { "bob" } else { "ada" }.into());
            let (manifest, columns) = Default::default();
            runs.remember(EarlierRun { job, owner, output: format!("/{number}"), manifest, columns });
        }
        assert_eq!((runs.all().count(), runs.all().next().unwrap().job.number), (MAX_EARLIER_RUNS, 0));
    }
}
