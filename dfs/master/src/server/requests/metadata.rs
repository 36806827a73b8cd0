//! Serves clients' requests about files, chunks and the status.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::time::{Duration, Instant};

use chunkmill_common::identity::Identity;
use chunkmill_common::rpc::{NotLeader, RETRY_FOR, RequestId};
use chunkmill_dfs_protocol::pattern::is_pattern;
use chunkmill_dfs_protocol::status::{ChunkLocation, ClusterStatus, MasterStatus};
use chunkmill_dfs_protocol::ticket::{Chain, ChunkQuery};
use chunkmill_dfs_protocol::{
    Allocation, ClaimedExtent, ClientCall, LOCATE_LIMIT, LocatedFile, MetadataRequest, MetadataResponse,
    NamespaceQuery, OpenedWrite, PingProtocol,
};
use chunkmill_dfs_state::s3::ObjectAnswer;
use chunkmill_dfs_state::{
    BadRequest, Change, ChangeOutcome, Commit, DfsCommand, DfsState, Member, PackCommit, Place, Refusal, WriteId,
    WriteSettings, WriteTarget,
};
use futures_util::future::join_all;

use super::authorisation::Requester;
use super::full_disk;
use crate::decisions::namespace_queries;
use crate::decisions::scratch_space::bound_user;
use crate::server::request_error::RequestError;
use crate::server::{ActiveLeader, DfsMachine, RequestClass};
use crate::{Leader, Rights};

/// Shorter than a client's timeout, so that the client hears why it waited.
const REPORT_WAIT: Duration = Duration::from_secs(20);
const PING_WAIT: Duration = Duration::from_secs(1);

impl<M: DfsMachine> ActiveLeader<M> {
    pub(crate) async fn serve_client(
        &self,
        caller: &Identity,
        id: RequestId,
        call: ClientCall<MetadataRequest>,
    ) -> Result<Result<MetadataResponse, Refusal>, NotLeader> {
        RequestError::into_reply(self.respond(caller, id, call).await)
    }

    async fn respond(
        &self,
        caller: &Identity,
        id: RequestId,
        call: ClientCall<MetadataRequest>,
    ) -> Result<MetadataResponse, RequestError> {
        let ClientCall { acting_for, request } = call;
        let requester = &Requester { caller, member: self.identify(caller, acting_for.as_deref()).await?? };
        self.authorise(&requester.member, |rights| rights.check(&request)).await??;
        request.check_lengths()?;
        if let asked @ Some(_) = request.replicas() {
            self.authorise(&requester.member, |it| it.namespace.check_replicas_for(it.member, asked)).await??;
        }
        self.check_disk(id, &request)?;
        if request.depends_on_extents() {
            self.await_search().await?;
        }
        let class = if request.is_bulk() { RequestClass::Bulk } else { RequestClass::Small };
        // By then its client has given up. It is not refused, since an earlier try may have been applied.
        let admitted = tokio::time::timeout(RETRY_FOR, self.admit(&requester.member, class)).await;
        let _permit = admitted.map_err(|_| self.log().not_leader())?;
        Ok(match request {
            MetadataRequest::Change(change) => {
                if let Change::Enroll(member) = &change {
                    Member::check_name(&member.name)?;
                }
                if matches!(change, Change::Release) {
                    // Leaving safe mode gives up the foreign histories that nodes have reported, so wait for all
                    // reports.
                    self.await_reports().await?;
                }
                MetadataResponse::Changed(
                    self.propose(Some(id), DfsCommand::Change { caller: requester.member.name.clone(), change })
                        .await??,
                )
            }
            MetadataRequest::Read(read) => self.read(requester, read).await?,
            MetadataRequest::OpenWrite { target, near } => {
                MetadataResponse::Opened(self.open_write(requester, id, target, near).await?)
            }
            MetadataRequest::Allocate { write, wanted } => {
                MetadataResponse::Chain(self.allocate(requester, write, &wanted).await?)
            }
            MetadataRequest::CheckQuota { target, bytes } => {
                MetadataResponse::QuotaLeft(self.check_quota(&target, bytes).await?)
            }
            MetadataRequest::ReserveSpace { write, place, bytes } => {
                MetadataResponse::Reserved(self.reserve_space(&requester.member, (write, &place), bytes).await?)
            }
            MetadataRequest::Commit(commit) => {
                MetadataResponse::Changed(self.commit(id, commit, DfsCommand::Commit).await?)
            }
            MetadataRequest::CommitAndOpen { commit, settings, near } => {
                MetadataResponse::Spare(self.commit_and_open(requester, id, (commit, settings), near).await?)
            }
            MetadataRequest::CommitObject(commit, terms) => MetadataResponse::Changed(
                self.commit(id, commit, |commit| DfsCommand::CommitObject(commit, terms)).await?,
            ),
            MetadataRequest::CommitPack(PackCommit { commit, files }) => MetadataResponse::Changed(
                self.commit(id, commit, |commit| DfsCommand::CommitPack(PackCommit { commit, files })).await?,
            ),
            MetadataRequest::Follow(claimed) => MetadataResponse::Followed(self.follow(requester, claimed).await?),
            MetadataRequest::OpenFile(place) => MetadataResponse::Located(self.open_file(requester, &place).await?),
            MetadataRequest::Locate(chunks) => MetadataResponse::Locations(self.locate(requester, &chunks).await?),
            MetadataRequest::LocateAfterReports(chunks) => {
                self.await_reports().await?;
                MetadataResponse::Locations(self.locate(requester, &chunks).await?)
            }
            MetadataRequest::ReportBadReplica { chunk, node } => {
                self.with_leader(|leader| leader.suspect(chunk, &node));
                MetadataResponse::Changed(ChangeOutcome::Done)
            }
            MetadataRequest::Status => MetadataResponse::Status(Box::new(self.status().await?)),
            MetadataRequest::ScratchHolders => {
                MetadataResponse::ScratchHolders(self.scratch_holders(requester.member.clone()).await?)
            }
            MetadataRequest::KeptChunks { after } => {
                self.await_reports().await?;
                self.confirm().await?;
                MetadataResponse::Kept(self.with_both(|leader, dfs| leader.kept(dfs, after)))
            }
        })
    }

    pub(crate) async fn wait_or_refuse<R>(
        &self,
        ask: impl FnMut(&mut Leader, &DfsState) -> Option<R>,
    ) -> Result<R, RequestError> {
        Ok(tokio::time::timeout(REPORT_WAIT, self.wait_for(ask)).await.map_err(|_| Refusal::AwaitingReports)??)
    }

    /// Whether any node is up. A new leader first gives them time to find it.
    pub async fn has_live_node(&self) -> Result<bool, NotLeader> {
        tokio::time::timeout(REPORT_WAIT, self.wait_for(|leader, _| leader.has_live_node())).await.unwrap_or(Ok(false))
    }

    pub(crate) async fn await_reports(&self) -> Result<(), RequestError> {
        self.wait_or_refuse(|leader, _| leader.locations_complete().then_some(())).await
    }

    async fn read(&self, requester: &Requester<'_>, read: NamespaceQuery) -> Result<MetadataResponse, RequestError> {
        let hold = match &read {
            NamespaceQuery::Describe(place) | NamespaceQuery::WalkFiles { place, .. } => place.hold,
            _ => None,
        };
        let mut response = self.answer(requester.member.clone(), read).await?;
        match &mut response {
            MetadataResponse::File(file) | MetadataResponse::Object(ObjectAnswer::Content((_, file))) => {
                self.add_capabilities(requester, hold, file)
            }
            MetadataResponse::Files(page) => {
                page.items.iter_mut().for_each(|file| self.add_capabilities(requester, hold, file))
            }
            _ => {}
        }
        Ok(response)
    }

    async fn answer(&self, member: Arc<Member>, read: NamespaceQuery) -> Result<MetadataResponse, RequestError> {
        self.log().confirm().await?;
        // A pattern's work has no small bound, so it runs on another thread, from a snapshot. So does a query of a
        // user's view.
        let is_slow = matches!(&read, NamespaceQuery::Glob { pattern, .. } if is_pattern(pattern));
        let answered = self.log().peek(|machine| match machine.dfs() {
            dfs if (Rights { member: &member, namespace: dfs.namespace() }).needs_view(&read) => {
                Continue(dfs.seen_by(&member.grants))
            }
            dfs if is_slow => Continue(dfs.clone()),
            dfs => Break(namespace_queries::answer(dfs, &member, &read)),
        });
        let snapshot = match answered {
            Break(answer) => return Ok(answer?),
            Continue(snapshot) => snapshot,
        };
        let this = self.clone();
        let answer = tokio::task::spawn_blocking(move || match read {
            NamespaceQuery::Glob { pattern, after } => this
                .matches()
                .page(snapshot.namespace(), (member, pattern), after.as_ref())
                .map(MetadataResponse::Entries),
            read => namespace_queries::answer(&snapshot, &member, &read),
        });
        let answer = answer.await;
        Ok(answer.map_err(|error| Refusal::Invalid(error.to_string()))??)
    }

    async fn allocate(
        &self,
        requester: &Requester<'_>,
        write: WriteId,
        wanted: &Allocation,
    ) -> Result<Chain, RequestError> {
        self.confirm().await?;
        // A ticket for a write that has been closed would be one to alter a file.
        let nodes = self.wait_or_refuse(|leader, dfs| match dfs.namespace().is_open(write) {
            true => leader.allocate(Instant::now(), dfs, wanted),
            false => Some(Err(Refusal::WriteExpired)),
        });
        let nodes = nodes.await??;
        Ok(self.issuer(requester).writing(write, nodes))
    }

    /// A stale approval does no harm, since the entry that adds the bytes to the folder checks again.
    async fn check_quota(&self, target: &WriteTarget, bytes: u64) -> Result<Option<u64>, RequestError> {
        Ok(self.unless_deposed(self.log().peek(|machine| machine.check_write_quota(target, bytes))).await??)
    }

    async fn reserve_space(&self, writer: &Member, write: (WriteId, &Place), bytes: u64) -> Result<u64, RequestError> {
        let reserve =
            || self.log().peek(|machine| self.with_leader(|it| it.reserve_space(machine, writer, write, bytes)));
        if let Ok(length) = reserve() {
            return Ok(length);
        }
        // A new leader may not know yet how much space is free.
        self.await_reports().await?;
        Ok(self.unless_deposed(reserve()).await??)
    }

    async fn open_write(
        &self,
        requester: &Requester<'_>,
        id: RequestId,
        target: WriteTarget,
        near: Option<String>,
    ) -> Result<OpenedWrite, RequestError> {
        let quota_left = self.check_quota(&target, 0).await?;
        let command = DfsCommand::OpenWrite { caller: requester.member.name.clone(), target: target.clone() };
        let ChangeOutcome::Write(write) = self.propose(Some(id), command).await?? else {
            return Err(Refusal::from(BadRequest::ReusedId).into());
        };
        Ok(OpenedWrite { quota_left, ..self.describe_write(requester, write, &target, near) })
    }

    /// While the disk is full, the next file must ask for its write itself, so that it can be refused.
    async fn commit_and_open(
        &self,
        requester: &Requester<'_>,
        id: RequestId,
        (commit, settings): (Commit, WriteSettings),
        near: Option<String>,
    ) -> Result<Option<OpenedWrite>, RequestError> {
        let target = commit.target.clone();
        let ChangeOutcome::Write(write) = self.commit(id, commit, |it| DfsCommand::CommitAndOpen(it, settings)).await?
        else {
            return Err(Refusal::from(BadRequest::ReusedId).into());
        };
        let has_space = full_disk::problem(self.log().disk_space()).is_none();
        Ok(has_space.then(|| self.describe_write(requester, write, &target, near)))
    }

    /// What a writer needs to know of a write that has just been opened, but for its quotas.
    fn describe_write(
        &self,
        requester: &Requester<'_>,
        write: WriteId,
        target: &WriteTarget,
        near: Option<String>,
    ) -> OpenedWrite {
        let (WriteSettings { chunk_size, replicas, required }, must_reserve, is_open) = self.log().peek(|machine| {
            let dfs = machine.dfs();
            let must_reserve = bound_user(dfs, &requester.member, &target.place).is_some();
            (dfs.write_settings(target), must_reserve, dfs.namespace().is_open(write))
        });
        let nodes =
            self.with_leader(|leader| leader.place(&Allocation { near, ..Allocation::new(replicas, chunk_size) }));
        // Offer only a full chain: a later `Allocate`, which knows the chunk's length and waits for nodes, may find a
        // longer one. Also, a repeated request may find its write closed.
        let chain = (nodes.len() >= replicas.into() && is_open).then(|| self.issuer(requester).writing(write, nodes));
        OpenedWrite { write, chunk_size, replicas, required, chain, quota_left: None, must_reserve }
    }

    async fn commit(
        &self,
        id: RequestId,
        mut commit: Commit,
        command: impl FnOnce(Commit) -> DfsCommand,
    ) -> Result<ChangeOutcome, RequestError> {
        self.wait_or_refuse(|leader, dfs| leader.check_copies(dfs, &commit)).await??;
        self.with_both(|leader, dfs| {
            // A closed write has no owner, so nobody's claim about its chunks counts.
            if dfs.namespace().is_open(commit.write) {
                leader.note_written(Instant::now(), &commit);
            }
        });
        // Locations are never logged.
        commit.chunks.iter_mut().for_each(|chunk| chunk.nodes = Vec::new());
        Ok(self.propose(Some(id), command(commit)).await??)
    }

    async fn follow(
        &self,
        requester: &Requester<'_>,
        claimed: Vec<ClaimedExtent>,
    ) -> Result<Vec<ClaimedExtent>, RequestError> {
        if claimed.len() > LOCATE_LIMIT {
            return Err(Refusal::from(BadRequest::TooManyExtents(LOCATE_LIMIT)).into());
        }
        let extents: Vec<_> = claimed.iter().map(|claimed| claimed.extent).collect();
        let followed = self.log().read(|machine| machine.dfs().namespace().follow(&extents)).await?;
        Ok(claimed
            .into_iter()
            .zip(followed)
            .map(|(old, new)| self.transfer_claim(requester, old, new))
            .collect::<Result<_, _>>()?)
    }

    async fn open_file(&self, requester: &Requester<'_>, place: &Place) -> Result<LocatedFile, RequestError> {
        self.confirm().await?;
        let located = self.wait_or_refuse(|leader, dfs| match dfs.namespace().describe(place) {
            Ok(file) => {
                let locations = file.extents.iter().take(LOCATE_LIMIT).map(|extent| leader.locate(dfs, extent.chunk));
                Some(Ok(LocatedFile { locations: locations.collect::<Option<_>>()?, file }))
            }
            Err(refusal) => Some(Err(refusal)),
        });
        let mut located = located.await??;
        self.add_capabilities(requester, place.hold, &mut located.file);
        for (extent, location) in located.file.extents.iter().zip(&mut located.locations) {
            self.add_ticket(requester, extent.chunk, vec![extent.in_chunk()], location);
        }
        Ok(located)
    }

    async fn locate(
        &self,
        requester: &Requester<'_>,
        chunks: &[ChunkQuery],
    ) -> Result<Vec<ChunkLocation>, RequestError> {
        if chunks.len() > LOCATE_LIMIT {
            return Err(Refusal::from(BadRequest::TooManyChunks(LOCATE_LIMIT)).into());
        }
        self.confirm().await?;
        let locate =
            |leader: &mut Leader, dfs: &DfsState| chunks.iter().map(|query| leader.locate(dfs, query.chunk)).collect();
        let mut locations: Vec<ChunkLocation> = self.wait_or_refuse(locate).await?;
        for (query, location) in chunks.iter().zip(&mut locations) {
            self.add_ticket(requester, query.chunk, self.claimed_ranges(requester, query)?, location);
        }
        Ok(locations)
    }

    async fn status(&self) -> Result<ClusterStatus, RequestError> {
        let own_name = &self.endpoint().identity().name;
        let masters = self.masters().await;
        self.wait_or_refuse(|leader, _| leader.nodes_had_time_to_connect(Instant::now()).then_some(())).await?;
        self.confirm().await?;
        Ok(self.with_both(|leader, dfs| {
            let mut status = ClusterStatus::new(own_name.clone(), *dfs.settings());
            status.masters = masters;
            status.nodes = leader.nodes();
            status.space = dfs.namespace().space();
            status.health = leader.health(dfs);
            status.other_releases = leader.other_releases();
            status.metadata_copies = self.metadata_copies().status(dfs.namespace().mark());
            status
        }))
    }

    pub(crate) async fn masters(&self) -> Vec<MasterStatus> {
        let own_name = &self.endpoint().identity().name;
        join_all(self.log().members().into_iter().map(|master| async move {
            let (up, space) = if master.name == *own_name {
                (true, self.log().disk_space())
            } else {
                self.endpoint().call::<PingProtocol>(master.address, &(), PING_WAIT).await.unwrap_or_default()
            };
            let problem = full_disk::problem(space).map(str::to_owned);
            MasterStatus::new(master.name, master.address, up, problem)
        }))
        .await
    }
}
