//! Applies the entries of a submission. They pin the job's files in a draft, a bounded number at a time, and a last one
//! admits the job.

use alloc::string::String;

use chunkmill_dfs_state::{HoldId, Member, MemberTable, Place, Refusal};
use chunkmill_state::Context;

use crate::draft::DraftJob;
use crate::{
    Cluster, DraftId, Inputs, JobAnswer, JobPlan, JobRefusal, OutputCommitter, PlannedJob, SubmissionCommand,
    is_outside, is_within,
};

impl Cluster {
    pub fn has_draft(&self, draft: DraftId) -> bool {
        self.drafts.contains_key(&draft)
    }

    pub fn hold_of_draft(&self, draft: DraftId) -> Option<HoldId> {
        self.drafts.get(&draft).map(|draft| draft.hold)
    }

    pub(crate) fn submit(&mut self, context: Context, command: SubmissionCommand) -> JobAnswer {
        let (answer, uploads) = match command {
            SubmissionCommand::Pin { draft: id, owner, batch } => {
                let new =
                    || DraftJob { hold: self.dfs.namespace_mut().create_hold(&owner, None), inputs: Inputs::default() };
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
        let Some(DraftJob { inputs, .. }) = self.drafts.get(&draft).filter(|draft| draft.inputs.count() == job.inputs)
        else {
            return Ok(JobAnswer::Rejected);
        };
        let JobPlan { owner, output, .. } = &job.plan;
        if self.dfs.members().get(owner) != member.as_ref() {
            check_rights(self.dfs.members(), &job.plan, inputs).map_err(JobRefusal::Denied)?;
        }
        self.jobs.check_can_start(owner, output)?;
        if !is_outside(output) && self.dfs.namespace().inspect_output(output) != job.seen {
            return Err(JobRefusal::OutputChanged(output.clone()));
        }
        let (id, DraftJob { hold, inputs }) =
            (self.jobs.next_id(context), self.drafts.remove(&draft).expect("it was found"));
        self.jobs.admit(context, id, job, Some(hold), inputs);
        self.audit_start(id);
        Ok(JobAnswer::Submitted(id))
    }

    pub(crate) fn discard(&mut self, draft: DraftId) {
        if let Some(DraftJob { hold, .. }) = self.drafts.remove(&draft) {
            self.dfs.namespace_mut().drop_hold(hold);
        }
    }
}

/// Checks that the owner may read a job's files and write its output. An owner who is not in the member table passes.
/// A hold needs no grant, and never changes its owner.
pub(crate) fn check_rights(members: &MemberTable, plan: &JobPlan, inputs: &Inputs) -> Result<(), Refusal> {
    let Some(member @ Member { name, grants, revoked, .. }) = members.get(&plan.owner) else { return Ok(()) };
    if *revoked {
        return Err(Refusal::Revoked(name.clone()));
    } else if member.is_admin() {
        return Ok(());
    }
    let output = (!is_outside(&plan.output)).then(|| Place::parse(&plan.output)).transpose()?;
    if let Some(output) = output.filter(|output| output.hold.is_none() && !grants.may_write(&output.path)) {
        return Err(Refusal::MayNotWrite { member: name.clone(), place: output });
    }
    let shipped = inputs.stored_shipped_files().map(|(_, file)| Place::parse(&file.path));
    let is_granted =
        |path: &&String| is_outside(path) || grants.prefixes().any(|prefix| is_within(path, prefix.as_str()));
    // There may be many roots, and they are normalised already, so only those that match no grant are parsed.
    let ungranted = inputs.roots.iter().filter(|root| !is_granted(root)).map(|root| Place::parse(root));
    shipped.chain(ungranted).try_for_each(|path| match path? {
        place if place.hold.is_some() || grants.may_read(&place.path) => Ok(()),
        place => Err(Refusal::MayNotRead { member: name.clone(), place }),
    })
}
