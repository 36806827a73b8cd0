//! A job that is being submitted, and the log entries of a submission.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use chunkmill_dfs_state::{HoldId, Member, Namespace};
use chunkmill_state::{Digest, DigestHasher};
use serde::{Deserialize, Serialize};

use crate::hold::Pin;
use crate::{Inputs, JobFile, JobRefusal, PlannedJob, is_outside};

/// Identifies a draft. The leader picks it at random, and all drafts are dropped when a new leader's era begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DraftId(pub u64);

/// A log entry of a submission.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum SubmissionCommand {
    /// Pins a batch of files in a draft, which the first batch creates. If some of the files' bytes are gone, the entry
    /// is rejected and the draft is dropped.
    Pin {
        draft: DraftId,
        owner: String,
        batch: PinBatch,
    },
    /// Turns the draft into a job. `member` is the owner, as it was when its rights were checked.
    Admit {
        draft: DraftId,
        job: Box<PlannedJob>,
        member: Option<Member>,
        uploads: Option<HoldId>,
    },
    /// Records that a submission starts no job, so that a repeat of the request gets the same answer.
    Decline {
        refusal: Option<JobRefusal>,
        uploads: Option<HoldId>,
    },
    Discard(DraftId),
}

/// The files that one log entry pins.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PinBatch {
    pub files: Vec<JobFile>,
    pub shipped: Vec<JobFile>,
    pub roots: Vec<String>,
}

/// The files that a submission has pinned so far, and the hold that they are pinned in.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DraftJob {
    pub hold: HoldId,
    pub inputs: Inputs,
}

impl Digest for DraftJob {
    fn feed(&self, hasher: &mut DigestHasher) {
        self.inputs.feed(hasher.add(&self.hold));
    }
}

impl DraftJob {
    pub fn pin(&mut self, namespace: &mut Namespace, PinBatch { files, shipped, roots }: PinBatch) -> bool {
        let Self { hold, inputs } = self;
        inputs.roots.extend(roots);
        let kinds =
            [(Pin::Input as fn(u32) -> Pin, &mut inputs.files, files), (Pin::Shipped, &mut inputs.shipped, shipped)];
        for (pin, list, files) in kinds {
            for file in files {
                let place = pin(list.len() as u32).place(Some(*hold));
                if !is_outside(&file.path)
                    && namespace.create_file_from(&place, file.stamp.into(), file.replicas, &file.extents) != Ok(true)
                {
                    return false;
                }
                list.push(file);
            }
        }
        true
    }
}
