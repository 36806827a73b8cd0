//! Takes a submission through the log: it is planned on a snapshot, its files are pinned in steps, and it is admitted.

use std::sync::Arc;

use chunkmill_dfs::HoldId;
use chunkmill_dfs_master::Rights;
use chunkmill_dfs_state::{Member, Namespace};
use chunkmill_mapreduce_master::outside::{MixedTree, OutsideListing};
use chunkmill_mapreduce_master::plan::{pin_batches, plan_submission};
use chunkmill_mapreduce_protocol::error::PlanError;
use chunkmill_mapreduce_protocol::spec::JobSpec;
use chunkmill_mapreduce_state::{
    Cluster, DraftId, JobAnswer, JobRefusal, PinBatch, PlannedJob, SubmissionCommand, check_output_quota,
};

use crate::DfsTree;
use crate::access;

/// The most times that a submission is planned. It is planned again if some input is deleted before it is pinned.
const MAX_PLANS: usize = 8;

/// The leader's log, as a submission uses it. An error ends the submission, which its client may repeat.
pub trait SubmissionLog {
    type Error;

    /// Does work of any length on the present state, and holds no request up meanwhile.
    fn plan<R: Send + 'static>(
        &self,
        work: impl FnOnce(&Cluster) -> R + Send + 'static,
    ) -> impl Future<Output = Result<R, Self::Error>>;
    fn peek<R>(&self, look: impl FnOnce(&Cluster) -> R) -> R;
    /// The last entry carries the request's id, so a repeated request gets the first answer whatever it has planned.
    fn propose(
        &self,
        command: SubmissionCommand,
        is_last: bool,
    ) -> impl Future<Output = Result<JobAnswer, Self::Error>>;
    /// Queues an entry whose answer is of no interest.
    fn send(&self, command: SubmissionCommand);
    /// Present if the job has input or output outside the cluster.
    fn outside(&self) -> Option<Arc<OutsideListing>> {
        None
    }
}

/// Discards a draft that has not become a job, however the submission ends.
struct DraftGuard<'a, L: SubmissionLog> {
    id: DraftId,
    log: &'a L,
    is_admitted: bool,
}

impl<L: SubmissionLog> Drop for DraftGuard<'_, L> {
    fn drop(&mut self) {
        if !self.is_admitted {
            self.log.send(SubmissionCommand::Discard(self.id));
        }
    }
}

/// `draft` must be drawn at random.
pub async fn submit<L: SubmissionLog>(
    log: &L,
    draft: DraftId,
    owner: &str,
    spec: &JobSpec,
    uploads: Option<HoldId>,
) -> Result<JobAnswer, L::Error> {
    let decline = |refusal| log.propose(SubmissionCommand::Decline { refusal, uploads }, true);
    'plans: for _ in 0..MAX_PLANS {
        let (name, spec, outside) = (owner.to_owned(), spec.clone(), log.outside());
        let planned = log.plan(move |cluster| plan(cluster, outside.as_deref(), &name, &spec, uploads));
        let (job, member, batches) = match planned.await? {
            Ok(Some(planned)) => planned,
            declined => return decline(declined.err()).await,
        };
        let mut draft = DraftGuard { id: draft, log, is_admitted: false };
        for mut batch in batches {
            log.peek(|cluster| follow_compaction(cluster.dfs.namespace(), &mut batch));
            let pin = SubmissionCommand::Pin { draft: draft.id, owner: owner.to_owned(), batch };
            if !matches!(log.propose(pin, false).await?, JobAnswer::Done) {
                continue 'plans;
            }
        }
        let answer = log
            .propose(SubmissionCommand::Admit { draft: draft.id, job: Box::new(job), member, uploads }, true)
            .await?;
        draft.is_admitted = !log.peek(|cluster| cluster.has_draft(draft.id));
        return Ok(answer);
    }
    decline(Some(PlanError::InputKeepsChanging.into())).await
}

type Planned = (PlannedJob, Option<Member>, Vec<PinBatch>);

fn plan(
    Cluster { dfs, jobs, .. }: &Cluster,
    outside: Option<&OutsideListing>,
    owner: &str,
    spec: &JobSpec,
    uploads: Option<HoldId>,
) -> Result<Option<Planned>, JobRefusal> {
    let member = dfs.members().get(owner);
    if let Some(member) = member {
        access::check_again(Rights { member, namespace: dfs.namespace() }, spec).map_err(JobRefusal::Denied)?;
        dfs.namespace().check_replicas_for(member, spec.options.replicas).map_err(JobRefusal::Denied)?;
    }
    let planned = MixedTree::run(&DfsTree(dfs), outside, |tree| {
        plan_submission((jobs, tree, dfs.settings()), owner, spec, uploads)
    })?;
    if planned.is_some() {
        check_output_quota(dfs.namespace(), &spec.options.output).map_err(JobRefusal::Denied)?;
    }
    Ok(planned.map(|(job, inputs)| (job, member.cloned(), pin_batches(&inputs))))
}

fn follow_compaction(namespace: &Namespace, batch: &mut PinBatch) {
    for file in batch.files.iter_mut().chain(&mut batch.shipped).filter(|file| !namespace.keeps(&file.extents)) {
        file.extents = namespace.follow(&file.extents);
    }
}
