//! The commands that a user gives to a script job, and how they are stored in the job's options.

use chunkmill_task::protocol::JobConfig;
use serde::{Deserialize, Serialize};

use crate::config;
use crate::job_names::SCRIPT_JOB;

/// The commands of a job, each run by `sh -c`. An absent command passes its lines through unchanged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Script {
    pub mapper: Option<String>,
    pub combiner: Option<String>,
    pub reducer: Option<String>,
    /// How many TAB-separated fields make a line's key. One by default.
    pub key_fields: Option<u32>,
    /// How many of the key's fields choose its reducer. All by default.
    pub partition_fields: Option<u32>,
    /// Puts the file's path and a TAB before each input record.
    pub with_path: bool,
}

impl Script {
    /// Makes `setup` run these commands. They are checked when the job is described.
    pub fn configure(&self, setup: &mut JobConfig) {
        setup.job = Some(SCRIPT_JOB.into());
        setup.config = config::encode(self);
    }

    /// The commands that `setup` runs, if it is a script's.
    pub fn of(setup: &JobConfig) -> Option<Self> {
        config::decode(&setup.config).ok().filter(|_| setup.job.as_deref() == Some(SCRIPT_JOB))
    }
}
