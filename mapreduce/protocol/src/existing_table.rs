//! The table that a job with `--folders-by-key --overwrite` adds to. The leader reads no file, so the client tells it
//! which columns the parts there have.

use std::collections::HashSet;

use chunkmill_task::formats::Format;
use chunkmill_task::table::partitions::EMPTY_PART;
use chunkmill_task::table::{ColumnType, Schema};
use serde::{Deserialize, Serialize};

/// Names with their types, in the words of `--schema` where that has one. In CSV the types are empty.
pub type Columns = Vec<(String, String)>;
/// A part's columns, or why they are unknown.
pub type PartColumns = Result<Columns, String>;

/// What the client found in the output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExistingTable {
    /// The job's own format. Parts of any other were not read.
    pub format: Format,
    /// Of the parts that were read.
    pub fingerprint: u128,
    /// The columns of all parts that `exceptions` does not name.
    pub usual: PartColumns,
    pub exceptions: Vec<(PartColumns, Vec<String>)>,
    /// The columns that `convert` takes over from Parquet input. No task reports those.
    pub converted: Option<Columns>,
}

impl ExistingTable {
    pub fn columns_of(&self, part: &str) -> &PartColumns {
        let exception = self.exceptions.iter().find(|(_, parts)| parts.iter().any(|other| other == part));
        exception.map_or(&self.usual, |(columns, _)| columns)
    }
}

/// Identifies some parts by their names in the output, in byte order, and their lengths.
pub fn fingerprint(parts: &[(&str, u64)]) -> u128 {
    let mut bytes = [0; 16];
    blake3::Hasher::new().update(&chunkmill_common::codec::encode(parts)).finalize_xof().fill(&mut bytes);
    u128::from_le_bytes(bytes)
}

/// The format that a part's extension shows, if the part is a table's.
pub fn format_of(part: &str) -> Option<Format> {
    part.rsplit('/').next()?.split('.').skip(1).find_map(|extension| match extension {
        "parquet" => Some(Format::Parquet),
        "csv" => Some(Format::Csv),
        "jsonl" => Some(Format::Jsonl),
        "txt" => Some(Format::Text),
        _ => None,
    })
}

/// Of the files in an output, the first part of each format in each folder. One job wrote all of a folder, so that part
/// stands for the others.
pub fn sample_parts<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let is_part =
        |name: &&str| *name != EMPTY_PART && name.rsplit('/').next().is_some_and(|it| it.starts_with("part-"));
    let (mut parts, mut seen) = (Vec::from_iter(names.filter(is_part)), HashSet::new());
    parts.sort_unstable();
    parts.retain(|&part| seen.insert((part.rsplit_once('/').map(|it| it.0), format_of(part).map(|it| it as u8))));
    parts
}

/// The columns as `--schema` takes them.
pub fn spell(columns: &Columns) -> String {
    let member =
        |(name, kind): &(String, String)| format!("{}{kind}", Schema(vec![(name.clone(), ColumnType::Plain(""))]));
    Vec::from_iter(columns.iter().map(member)).join(",")
}
