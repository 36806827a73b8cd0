//! The options of a job that its program sees. They are the same for all its tasks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::codec::Codec;
use crate::formats::InputOptions;

/// Which job of a program runs, and how it reads and writes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobConfig {
    /// May be absent when the program holds one job.
    pub job: Option<String>,
    pub params: BTreeMap<String, String>,
    /// Settings of a job that is configured by a command line of its own, such as a script's. Opaque to the engine.
    #[serde(with = "serde_bytes")]
    pub config: Vec<u8>,
    pub input: InputOptions,
    pub output: OutputOptions,
}

/// How results become files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputOptions {
    pub compress: Option<Codec>,
    pub folders_by_key: bool,
}
