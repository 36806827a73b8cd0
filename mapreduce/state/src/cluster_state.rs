//! The whole state of a master: the namespace and the job table, so that one entry can change both.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::vec::Vec;

use chunkmill_dfs_state as dfs;
use chunkmill_dfs_state::DfsState;
use chunkmill_state::Digested;
use serde::{Deserialize, Serialize};

use crate::draft::DraftJob;
use crate::{DraftId, JobAnswer, JobCommand, JobTable, SubmissionCommand};

/// Everything that the masters replicate.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Cluster {
    pub dfs: DfsState,
    pub jobs: JobTable,
    pub(crate) drafts: BTreeMap<DraftId, DraftJob>,
    /// The S3 endpoints and the `file://` folders that users may reach through the nodes.
    pub allowed: BTreeSet<String>,
    /// The members whose weight in the sharing of the cluster is not [`DEFAULT_WEIGHT`].
    pub weights: Digested<BTreeMap<String, u32>>,
}

pub const DEFAULT_WEIGHT: u32 = 1;

/// An entry of the log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ClusterCommand {
    Dfs(dfs::DfsCommand),
    Job(JobCommand),
    Submission(SubmissionCommand),
    /// Changes [`Cluster::allowed`].
    Allow {
        by: String,
        added: Vec<String>,
        removed: Vec<String>,
    },
    /// Changes [`Cluster::weights`].
    SetWeight {
        by: String,
        member: String,
        weight: u32,
    },
}

/// What applying a [`ClusterCommand`] returns.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ClusterAnswer {
    Dfs(dfs::DfsAnswer),
    Job(JobAnswer),
}
