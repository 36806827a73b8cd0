//! What a job that ran in memory wrote and counted.

use std::collections::BTreeMap;

use crate::codec::Codec;
use crate::file::{Unpacked, content};
use crate::formats::kv;
use crate::protocol::{Counters, HeavyKey, SkippedRecord};

/// The files and the reports of all tasks.
#[derive(Clone, Debug, Default)]
pub struct InMemoryResults {
    pub(super) files: BTreeMap<String, Vec<u8>>,
    pub(super) counters: Counters,
    /// The bad records that were left out.
    pub skipped: Vec<SkippedRecord>,
    /// The heaviest keys of each reduce in turn.
    pub heavy_keys: Vec<HeavyKey>,
    /// The digest of each map's output.
    pub map_digests: Vec<u64>,
}

impl InMemoryResults {
    /// The part files in name order, as `dfs cat --text` shows them, with U+FFFD for what is not UTF-8.
    ///
    /// # Panics
    /// If the job wrote a file that starts like a kv file but is not a valid one.
    pub fn text(&self) -> String {
        let mut text = Vec::new();
        for (name, stored) in self.files().filter(|(name, _)| !name.starts_with('_')) {
            show(name, stored, &mut text).unwrap_or_else(|cause| panic!("cannot show {name}: {cause}"));
        }
        String::from_utf8_lossy(&text).into_owned()
    }

    /// The name and bytes of each file, in name order.
    pub fn files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.files.iter().map(|(name, bytes)| (name.as_str(), bytes.as_slice()))
    }

    /// The bytes of one file, such as `part-00000`.
    pub fn file(&self, name: &str) -> Option<&[u8]> {
        self.files.get(name).map(Vec::as_slice)
    }

    /// The sum of a counter over all tasks.
    pub fn counter(&self, group: &str, name: &str) -> i64 {
        self.counters.get(group).and_then(|names| names.get(name)).copied().unwrap_or(0)
    }
}

fn show(name: &str, stored: &[u8], text: &mut Vec<u8>) -> std::io::Result<()> {
    let mut bytes = Vec::new();
    Unpacked::new(stored, Codec::of_path(name))?.into_stream().read_to_end(&mut bytes)?;
    if content::is_kv(&bytes) {
        return kv::to_text(bytes.as_slice(), text);
    }
    text.append(&mut bytes);
    Ok(())
}
