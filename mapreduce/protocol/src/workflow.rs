//! A job's place in a workflow, which is one run of a pipeline or of a Python program. Only the status pages use it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The most that a job's [`Workflow::bytes`] may be.
pub const MAX_WORKFLOW_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Workflow {
    /// A random number that the jobs of one run share. It means nothing between jobs of different owners.
    pub run: u64,
    pub kind: WorkflowKind,
    /// The pipeline's name, or the program's file.
    pub name: String,
    /// Tells the job from the others of the run.
    pub step: String,
    /// For this step, and maybe for others, the steps whose output it reads.
    pub needs: BTreeMap<String, Vec<String>>,
    /// The file and line of the Python action that the job serves.
    pub call_site: Option<String>,
    /// The Python calls that the job carries out.
    pub operators: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WorkflowKind {
    #[default]
    Pipeline,
    Python,
}

impl Workflow {
    /// The length of its texts, with one more for each.
    pub fn bytes(&self) -> usize {
        let steps = self.needs.keys().chain(self.needs.values().flatten());
        let texts = [&self.name, &self.step].into_iter().chain(&self.call_site).chain(&self.operators).chain(steps);
        texts.map(|text| text.len() + 1).sum()
    }
}
