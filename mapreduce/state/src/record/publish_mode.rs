//! The ways in which a job's files can become its output.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

/// How a job's collected files become its output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PublishMode {
    Create,
    Replace,
    /// Removes some names from the output, and replaces others by the job's.
    Merge {
        removed: Vec<String>,
        replaced: Vec<String>,
    },
}
