//! A job's way into the table. Its files are pinned in a draft, in entries of bounded size, and one more admits it.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use chunkmill_dfs_state::{DfsPath, HoldId, Member, MemberTable, Namespace, Refusal};
use chunkmill_state::{Context, Digest, DigestHasher};
use serde::{Deserialize, Serialize};

use crate::hold::Pin;
use crate::{Cluster, Inputs, JobAnswer, JobFile, JobPlan, JobRefusal, PlannedJob, Workspace, is_within};

/// Drawn at random by the leader. Drafts end with its era.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DraftId(pub u64);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum SubmissionCommand {
    /// Adds to a draft, which the first one makes. If some of the bytes are gone, it is rejected and ends the draft.
    Pin {
        draft: DraftId,
        owner: String,
        batch: PinBatch,
    },
    /// `member` is the owner, as it was when its rights were checked.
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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PinBatch {
    pub files: Vec<JobFile>,
    pub shipped: Vec<JobFile>,
    pub roots: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Draft {
    hold: HoldId,
    inputs: Inputs,
}

impl Digest for Draft {
    fn feed(&self, hasher: &mut DigestHasher) {
        self.inputs.feed(hasher.add(&self.hold));
    }
}

impl Draft {
    fn pin(&mut self, namespace: &mut Namespace, PinBatch { files, shipped, roots }: PinBatch) -> bool {
        let Self { hold, inputs } = self;
        inputs.roots.extend(roots);
        let kinds =
            [(Pin::Input as fn(u32) -> Pin, &mut inputs.files, files), (Pin::Shipped, &mut inputs.shipped, shipped)];
        for (pin, list, files) in kinds {
            for file in files {
                let place = pin(list.len() as u32).place(Some(*hold));
                if namespace.create_file_from(&place, file.stamp.into(), file.replicas, &file.extents) != Ok(true) {
                    return false;
                }
                list.push(file);
            }
        }
        true
    }
}

impl Cluster {
    pub fn has_draft(&self, draft: DraftId) -> bool {
        self.drafts.contains_key(&draft)
    }

    pub(crate) fn submit(&mut self, context: Context, command: SubmissionCommand) -> JobAnswer {
        let (answer, uploads) = match command {
            SubmissionCommand::Pin { draft: id, owner, batch } => {
                let new =
                    || Draft { hold: self.dfs.namespace_mut().create_hold(&owner, None), inputs: Inputs::default() };
                if self.drafts.entry(id).or_insert_with(new).pin(&mut self.dfs.namespace_mut(), batch) {
                    return JobAnswer::Done;
                }
                self.discard(id);
                return JobAnswer::Rejected;
            }
            SubmissionCommand::Admit { draft, job, member, uploads } => {
                let answer = self.admit(context, draft, *job, member).unwrap_or_else(JobAnswer::Refused);
                self.discard(draft);
                (answer, uploads)
            }
            SubmissionCommand::Decline { refusal, uploads } => {
                (refusal.map_or(JobAnswer::Unchanged, JobAnswer::Refused), uploads)
            }
            SubmissionCommand::Discard(draft) => {
                self.discard(draft);
                return JobAnswer::Done;
            }
        };
        uploads.into_iter().for_each(|hold| self.dfs.namespace_mut().drop_hold(hold));
        answer
    }

    fn admit(
        &mut self,
        context: Context,
        draft: DraftId,
        job: PlannedJob,
        member: Option<Member>,
    ) -> Result<JobAnswer, JobRefusal> {
        let Some(Draft { inputs, .. }) = self.drafts.get(&draft).filter(|draft| draft.inputs.count() == job.inputs)
        else {
            return Ok(JobAnswer::Rejected);
        };
        let JobPlan { owner, output, .. } = &job.plan;
        if self.dfs.members().get(owner) != member.as_ref() {
            check_rights(self.dfs.members(), &job.plan, inputs).map_err(JobRefusal::Denied)?;
        }
        self.jobs.check_room(output)?;
        if self.dfs.namespace().inspect_output(output) != job.seen {
            return Err(JobRefusal::OutputChanged(output.clone()));
        }
        let (id, Draft { hold, inputs }) =
            (self.jobs.next_id(context), self.drafts.remove(&draft).expect("it was found"));
        self.jobs.admit(context, id, job, Some(hold), inputs);
        Ok(JobAnswer::Submitted(id))
    }

    pub(crate) fn discard(&mut self, draft: DraftId) {
        if let Some(Draft { hold, .. }) = self.drafts.remove(&draft) {
            self.dfs.namespace_mut().drop_hold(hold);
        }
    }
}

/// Whether the owner may read a job's files and write its output. Only a listed member can have lost that right.
pub(crate) fn check_rights(members: &MemberTable, plan: &JobPlan, inputs: &Inputs) -> Result<(), Refusal> {
    let Some(member @ Member { name, grants, revoked, .. }) = members.get(&plan.owner) else { return Ok(()) };
    if *revoked {
        return Err(Refusal::Revoked(name.clone()));
    } else if member.is_admin() {
        return Ok(());
    }
    let output = DfsPath::parse(&plan.output)?;
    if !grants.may_write(&output) {
        return Err(Refusal::MayNotWrite { member: name.clone(), place: output.into() });
    }
    let shipped = inputs.stored_shipped_files().map(|(_, file)| DfsPath::parse(&file.path));
    let is_granted = |path: &&String| grants.prefixes().any(|prefix| is_within(path, prefix.as_str()));
    // Roots may be many, and are in their normal spelling already.
    let ungranted = inputs.roots.iter().filter(|root| !is_granted(root)).map(|root| DfsPath::parse(root));
    shipped.chain(ungranted).try_for_each(|path| match path? {
        path if grants.may_read(&path) => Ok(()),
        path => Err(Refusal::MayNotRead { member: name.clone(), place: path.into() }),
    })
}
