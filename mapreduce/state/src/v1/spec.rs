//! What version 1's rules read of a job's JSON. Keys are hashes of the encoding of some of these types.

use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use chunkmill_state::codec::CodecError;
use serde::{Deserialize, Serialize};

use crate::JobRecord;

#[derive(Deserialize)]
pub struct Spec {
    pub description: Description,
    pub shipments: Vec<Shipment>,
    pub options: Options,
}

impl Spec {
    pub fn parse(json: &str) -> Result<Self, CodecError> {
        serde_json::from_str(json).map_err(|error| CodecError::Malformed(error.to_string()))
    }

    pub fn of(record: &JobRecord) -> Self {
        Self::parse(&record.plan.spec).expect("it was parsed when the record was made")
    }
}

#[derive(Deserialize)]
pub struct Description {
    pub name: String,
    pub default_reducers: Option<u32>,
    pub ranged: bool,
    pub splitting: Splitting,
    pub gather: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub enum Splitting {
    Anywhere,
    ByScan,
    Never,
}

#[derive(Deserialize)]
pub struct Shipment {
    pub name: String,
    pub packing: Packing,
    pub origin: Origin,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub enum Packing {
    Program,
    File,
    Tar(Option<Codec>),
    Zip,
    Folder,
}

#[derive(Deserialize)]
pub enum Origin {
    Upload { file_name: String },
    Stored { path: String },
}

#[derive(Deserialize)]
pub struct Options {
    pub name: Option<String>,
    pub setup: Setup,
    pub env: BTreeMap<String, String>,
    pub inputs: Vec<String>,
    pub flat_inputs: bool,
    pub repeat_inputs: bool,
    pub split_bytes: Option<u64>,
    pub output: String,
    pub reducers: Option<u32>,
    pub replicas: Option<u8>,
    pub overwrite: bool,
    pub incremental: bool,
    pub stage: Option<Stage>,
    pub skip_bad_records: u64,
    pub skip_bad_files: u64,
    pub memory_limit_bytes: Option<u64>,
    pub task_memory_bytes: Option<u64>,
}

#[derive(Deserialize)]
pub struct Stage {
    pub pipeline: String,
    pub name: String,
    pub force: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Setup {
    job: Option<String>,
    params: BTreeMap<String, String>,
    config: Vec<u8>,
    pub input: Input,
    pub output: Output,
}

#[derive(Serialize, Deserialize)]
pub struct Input {
    format: Option<Format>,
    delimiter: Option<Vec<u8>>,
    encoding: Option<String>,
    lines_per_record: Option<u32>,
    pub lines_per_task: Option<u64>,
    csv_header: bool,
    csv_separator: Option<u8>,
}

#[derive(Serialize, Deserialize)]
enum Format {
    Text,
    Kv,
    Csv,
    Jsonl,
    WholeFile,
}

#[derive(Serialize, Deserialize)]
pub struct Output {
    compress: Option<Codec>,
    pub folders_by_key: bool,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub enum Codec {
    Gzip,
    Zstd,
    Bzip2,
    Deflate,
}
