//! The `index` job, an inverted index: writes each word, a TAB, and the sorted, comma-separated files that hold it.

use std::collections::BTreeSet;

use chunkmill_job::{Emitter, Job, Output, Record, Result, Setup, Values, words};
use foldhash::HashSet;

/// The limit on the set of words already emitted. Forgetting words only costs emitting them again.
const MAX_SEEN_BYTES: usize = 64 << 20;
const BYTES_PER_SEEN_WORD: usize = 64;

#[derive(Default)]
pub struct Index {
    path: String,
    /// Words already emitted for that file.
    seen: HashSet<Box<[u8]>>,
    seen_bytes: usize,
}

impl Job for Index {
    type Key<'a> = &'a [u8];
    type Value = String;

    fn new(setup: &mut Setup<Self>) -> Result<Self> {
        setup.kv_as_text().require_reduce().reuse_process();
        Ok(Self::default())
    }

    fn map(&mut self, line: Record, out: &mut Emitter<Self>) -> Result {
        if line.path() != self.path || self.seen_bytes > MAX_SEEN_BYTES {
            *self = Self { path: line.path().into(), ..Self::default() };
        }
        for word in words(&line) {
            if !self.seen.contains(word) {
                self.seen.insert(word.into());
                self.seen_bytes += BYTES_PER_SEEN_WORD + word.len();
                out.emit(word, line.path());
            }
        }
        Ok(())
    }

    fn reduce(&mut self, word: &[u8], paths: Values<String>, out: &mut Output) -> Result {
        let mut sorted = BTreeSet::new();
        sorted.extend(paths);
        out.write(word, Vec::from_iter(sorted).join(","))
    }
}
