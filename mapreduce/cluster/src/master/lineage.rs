//! Remembers R and the range boundaries of incremental jobs: kept map outputs fit only a run that has the same.

use std::collections::{HashSet, VecDeque};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::splits::InputFile;

const MOST_LINEAGES: usize = 256;
const WITNESSES: usize = 32;
/// An R that has become this many times too small or too large is given up, at the cost of one full run.
const MOST_DRIFT: u32 = 8;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lineages(VecDeque<Lineage>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lineage {
    code_key: u128,
    /// Hashes of some of its paths. The same code over unrelated files is another lineage.
    witnesses: Vec<u64>,
    pub reducers: u32,
    pub boundaries: Vec<Vec<u8>>,
}

impl Lineages {
    fn position(&self, code_key: u128, files: &[InputFile]) -> Option<usize> {
        let paths: HashSet<u64> = path_hashes(files).collect();
        self.0.iter().position(|old| old.code_key == code_key && old.witnesses.iter().any(|path| paths.contains(path)))
    }

    /// `chosen` is the R that the user or the job fixed, and `fresh` the one that the input's size would give.
    pub fn find(&self, code_key: u128, files: &[InputFile], chosen: Option<u32>, fresh: u32) -> Option<&Lineage> {
        self.position(code_key, files).map(|index| &self.0[index]).filter(|old| match chosen {
            Some(reducers) => old.reducers == reducers,
            None => old.reducers < fresh * MOST_DRIFT && fresh < old.reducers * MOST_DRIFT,
        })
    }

    pub fn remember(&mut self, code_key: u128, files: &[InputFile], reducers: u32, boundaries: Vec<Vec<u8>>) {
        if let Some(index) = self.position(code_key, files) {
            self.0.remove(index);
        }
        let mut witnesses: Vec<_> = path_hashes(files).collect();
        witnesses.sort_unstable();
        witnesses.truncate(WITNESSES);
        self.0.push_front(Lineage { code_key, witnesses, reducers, boundaries });
        self.0.truncate(MOST_LINEAGES);
    }
}

fn path_hashes(files: &[InputFile]) -> impl Iterator<Item = u64> {
    files.iter().map(|file| xxh3_64(file.path.as_bytes()))
}
