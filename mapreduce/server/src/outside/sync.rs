//! Has a node sync one batch of files, with the rights of the member who asks.

use std::time::Duration;

use chunkmill_dfs::{HoldId, IfExists, Place, Refusal};
use chunkmill_dfs_master::{Master, Rights};
use chunkmill_dfs_state::{Change, DfsCommand, Member};
use chunkmill_mapreduce_protocol::outside::{
    Access, MAX_SYNC_FILES, NodeRequest, NodeResponse, OutsideError, S3_SCHEME, SYNC_ATTRIBUTE, SyncBatch, SyncFile,
    SyncPair,
};
use chunkmill_mapreduce_state::{Cluster, ClusterAnswer, ClusterCommand, DraftId, PinBatch, SubmissionCommand};

use super::nodes::Nodes;

fn refused(refusal: Refusal) -> OutsideError {
    OutsideError::Refused(refusal.to_string())
}

/// An empty draft of a job. Its hold is one that nodes may write, and it ends with this or with the leader's term.
struct SyncHold<'a> {
    master: &'a Master<Cluster>,
    draft: DraftId,
}

impl SyncHold<'_> {
    async fn create(&self, owner: &str) -> Result<HoldId, OutsideError> {
        let pin = SubmissionCommand::Pin { draft: self.draft, owner: owner.to_owned(), batch: PinBatch::default() };
        let _shows_below = self.master.log().propose(None, ClusterCommand::Submission(pin)).await;
        self.master.log().peek(|cluster| cluster.hold_of_draft(self.draft)).ok_or(OutsideError::LeaderChanged)
    }
}

impl Drop for SyncHold<'_> {
    fn drop(&mut self) {
        drop(self.master.log().submit(None, ClusterCommand::Submission(SubmissionCommand::Discard(self.draft))));
    }
}

/// Checks the member's rights, as they are now, and looks the file up.
fn describe(Cluster { dfs, .. }: &Cluster, member: &str, pair: &SyncPair, writes: bool) -> Result<SyncFile, Refusal> {
    let member = dfs.members().get(member).filter(|member| !member.revoked).ok_or(Refusal::NotAllowed)?;
    let (namespace, place) = (dfs.namespace(), Place::from(&pair.path));
    let rights = Rights { member, namespace };
    let stored = match writes {
        true => rights.write(&place).map(|()| rights.read(&place).and_then(|()| namespace.describe(&place)).ok())?,
        false => Some(rights.read(&place).and_then(|()| namespace.describe(&place))?),
    };
    Ok(SyncFile { pair: pair.clone(), stored, synced_from: namespace.attribute(&place, SYNC_ATTRIBUTE).ok().flatten() })
}

/// Returns for each file whether it differed.
pub async fn run(
    master: &Master<Cluster>,
    nodes: &Nodes,
    member: &Member,
    access: Access,
    SyncBatch { options, files }: SyncBatch,
) -> Result<Vec<bool>, OutsideError> {
    if files.len() > MAX_SYNC_FILES || files.iter().any(|pair| !pair.object.path.starts_with(S3_SCHEME)) {
        return Err(OutsideError::unexpected());
    }
    let describe_all = async || {
        let each = |it: &Cluster| files.iter().map(|pair| describe(it, &member.name, pair, options.to_dfs)).collect();
        let described: Result<Vec<_>, _> = master.log().read(each).await.map_err(|_| OutsideError::LeaderChanged)?;
        described.map_err(refused)
    };
    let (described, mut guard, mut hold) = (describe_all().await?, None, None);
    if options.to_dfs && !options.dry_run {
        let draft = DraftId(chunkmill_common::random());
        hold = Some(guard.insert(SyncHold { master, draft }).create(&member.name).await?);
    }
    let request = NodeRequest::Sync { access, options, hold, files: described };
    let NodeResponse::Synced(differed) = nodes.ask_any(&request, None, Duration::ZERO).await? else {
        return Err(OutsideError::unexpected());
    };
    let paths =
        Vec::from_iter(files.iter().zip(&differed).filter(|(_, differed)| **differed).map(|it| it.0.path.clone()));
    if let Some(hold) = hold.filter(|_| !paths.is_empty()) {
        // The copy may have taken long enough for a grant to be withdrawn.
        describe_all().await?;
        let change = Change::Publish { hold, paths, if_exists: IfExists::ReplaceFile };
        match master
            .log()
            .propose(None, ClusterCommand::Dfs(DfsCommand::Change { caller: member.name.clone(), change }))
            .await
        {
            Ok(ClusterAnswer::Dfs(answer)) => drop(answer.map_err(refused)?),
            _ => return Err(OutsideError::LeaderChanged),
        }
    }
    Ok(differed)
}
