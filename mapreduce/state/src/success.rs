//! What an attempt that has succeeded says of its work.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::Skipped;
use crate::ids::{AttemptId, MapsHash, OutputName};
use crate::portable::Portable;

/// Values by group and name.
pub type Counters = BTreeMap<String, BTreeMap<String, i64>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Success {
    /// A kept map output names the attempt of the earlier job that made it.
    pub attempt: AttemptId,
    pub made: Made,
    pub counters: Counters,
    pub skipped: Portable<Vec<Skipped>>,
    /// What it stored in its private folder, for the job's output.
    pub files: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Made {
    Cuts(Vec<u64>),
    Boundaries(Vec<Vec<u8>>),
    MapOutput {
        name: OutputName,
        bytes: u64,
    },
    /// The work of a map in a job with no reducers.
    Part,
    Reduced {
        read: MapsHash,
        bytes: u64,
        /// With their numbers of records, heaviest first.
        heavy_keys: Vec<(String, u64)>,
    },
}
