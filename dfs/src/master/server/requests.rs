//! Serving a client's request on the leader.

use std::time::{Duration, Instant};

use chunkmill_common::{
    identity::{Identity, Role},
    rpc::{NotLeader, RequestId},
};
use futures_util::future::join_all;

use super::{Host, Leading};
use crate::{
    ChunkId, ChunkLocation, ClusterStatus, MasterStatus, Place, Refusal,
    master::{Command, Leader, Namespace},
    pattern::is_pattern,
    protocol::{
        Allocation, Change, Commit, LOCATE_LIMIT, LocatedFile, OpenedWrite, Outcome, Ping, Read, Request, Response,
        WriteTarget,
    },
};

/// Shorter than a client's patience, so that it hears why it waited.
const REPORT_WAIT: Duration = Duration::from_secs(20);
const PING_WAIT: Duration = Duration::from_secs(1);

/// The two ways in which a request ends without a response.
enum Stop {
    Redirect(NotLeader),
    Refuse(Refusal),
}

impl From<NotLeader> for Stop {
    fn from(redirect: NotLeader) -> Self {
        Self::Redirect(redirect)
    }
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refuse(refusal)
    }
}

impl<M: Host> Leading<M> {
    pub(super) async fn serve_client(
        &self,
        caller: &Identity,
        id: RequestId,
        request: Request,
    ) -> Result<Result<Response, Refusal>, NotLeader> {
        match self.respond(caller, id, request).await {
            Ok(response) => Ok(Ok(response)),
            Err(Stop::Refuse(refusal)) => Ok(Err(refusal)),
            Err(Stop::Redirect(redirect)) => Err(redirect),
        }
    }

    async fn respond(&self, caller: &Identity, id: RequestId, request: Request) -> Result<Response, Stop> {
        let is_admin = matches!(caller.role, Role::Admin | Role::Master);
        Ok(match request {
            Request::Change(
                Change::SetSettings(_)
                | Change::Release
                | Change::Enroll(_)
                | Change::SetGrants { .. }
                | Change::Revoke(_),
            )
            | Request::KeptChunks { .. }
                if !is_admin =>
            {
                return Err(Refusal::NotAllowed.into());
            }
            Request::Change(change) => {
                if matches!(change, Change::Release) {
                    // The release covers the histories that nodes have shown, so let them all show theirs.
                    self.await_reports().await?;
                }
                Response::Changed(
                    self.propose(Some(id), Command::Change { caller: caller.name.clone(), change }).await??,
                )
            }
            Request::Read(read) => self.read(read).await?,
            Request::OpenWrite { target, near } => Response::Opened(self.open_write(caller, id, target, near).await?),
            Request::Allocate(wanted) => {
                self.confirm().await?;
                Response::Chain(
                    self.patiently(|leader, namespace| leader.allocate(Instant::now(), namespace, &wanted)).await??,
                )
            }
            Request::Commit(commit) => Response::Changed(self.commit(id, commit).await?),
            Request::OpenFile(place) => Response::Located(self.open_file(&place).await?),
            Request::Locate(chunks) => Response::Locations(self.locate(&chunks).await?),
            Request::Survey(chunks) => {
                self.await_reports().await?;
                Response::Locations(self.locate(&chunks).await?)
            }
            Request::ReportBadReplica { chunk, node } => {
                self.with_leader(|leader| leader.suspect(chunk, &node));
                Response::Changed(Outcome::Done)
            }
            Request::Status => Response::Status(Box::new(self.status().await?)),
            Request::KeptChunks { after } => {
                self.await_reports().await?;
                self.confirm().await?;
                Response::Kept(self.with_both(|leader, namespace| leader.kept(namespace, after)))
            }
        })
    }

    async fn patiently<R>(&self, ask: impl FnMut(&mut Leader, &Namespace) -> Option<R>) -> Result<R, Stop> {
        Ok(tokio::time::timeout(REPORT_WAIT, self.wait_for(ask)).await.map_err(|_| Refusal::AwaitingReports)??)
    }

    /// Whether any node is up. A new leader first gives them time to find it.
    pub async fn has_live_node(&self) -> Result<bool, NotLeader> {
        tokio::time::timeout(REPORT_WAIT, self.wait_for(|leader, _| leader.has_live_node())).await.unwrap_or(Ok(false))
    }

    async fn await_reports(&self) -> Result<(), Stop> {
        self.patiently(|leader, _| leader.locations_complete().then_some(())).await
    }

    async fn read(&self, read: Read) -> Result<Response, Stop> {
        if !matches!(&read, Read::Glob { pattern, .. } if is_pattern(pattern)) {
            return Ok(self.log().read(|machine| machine.namespace().answer(&read)).await??);
        }
        // A pattern's work has no small bound, so it runs aside, on a snapshot.
        let snapshot = self.log().read(|machine| machine.namespace().clone()).await?;
        let answer = tokio::task::spawn_blocking(move || snapshot.answer(&read)).await;
        Ok(answer.map_err(|error| Refusal::Invalid(error.to_string()))??)
    }

    async fn open_write(
        &self,
        caller: &Identity,
        id: RequestId,
        target: WriteTarget,
        near: Option<String>,
    ) -> Result<OpenedWrite, Stop> {
        let replicas = target.replicas;
        let Outcome::Write(write) =
            self.propose(Some(id), Command::OpenWrite { caller: caller.name.clone(), target }).await??
        else {
            return Err(Refusal::Invalid("its id was used for another request".to_owned()).into());
        };
        Ok(self.with_both(|leader, namespace| {
            let settings = namespace.settings();
            let replicas = replicas.unwrap_or(settings.replicas);
            let mut chain = leader.place(&Allocation { near, ..Allocation::new(replicas, settings.chunk_size) });
            if chain.len() < replicas.into() {
                // Asked with the chunk's true length, and after waiting for nodes, there may be a longer one.
                chain.clear();
            }
            OpenedWrite {
                write,
                chunk_size: settings.chunk_size,
                replicas,
                required: settings.required_copies(replicas),
                chain,
            }
        }))
    }

    async fn commit(&self, id: RequestId, mut commit: Commit) -> Result<Outcome, Stop> {
        self.patiently(|leader, namespace| leader.check_copies(namespace, &commit)).await??;
        self.with_leader(|leader| leader.expect(Instant::now(), &commit));
        // Locations are not the log's business.
        commit.chunks.iter_mut().for_each(|chunk| chunk.nodes = Vec::new());
        Ok(self.propose(Some(id), Command::Commit(commit)).await??)
    }

    async fn open_file(&self, place: &Place) -> Result<LocatedFile, Stop> {
        self.confirm().await?;
        let located = self.patiently(|leader, namespace| match namespace.describe(place) {
            Ok(file) => {
                let locations =
                    file.extents.iter().take(LOCATE_LIMIT).map(|extent| leader.locate(namespace, extent.chunk));
                Some(Ok(LocatedFile { locations: locations.collect::<Option<_>>()?, file }))
            }
            Err(refusal) => Some(Err(refusal)),
        });
        Ok(located.await??)
    }

    async fn locate(&self, chunks: &[ChunkId]) -> Result<Vec<ChunkLocation>, Stop> {
        if chunks.len() > LOCATE_LIMIT {
            return Err(Refusal::Invalid(format!("it asks for more than {LOCATE_LIMIT} chunks")).into());
        }
        self.confirm().await?;
        self.patiently(|leader, namespace| chunks.iter().map(|chunk| leader.locate(namespace, *chunk)).collect()).await
    }

    async fn status(&self) -> Result<ClusterStatus, Stop> {
        let own_name = &self.endpoint().identity().name;
        let masters = join_all(self.log().members().into_iter().map(|master| async move {
            let up = master.name == *own_name
                || self.endpoint().call::<Ping>(master.address, &(), PING_WAIT).await == Ok(true);
            MasterStatus { name: master.name, address: master.address, up }
        }));
        let masters = masters.await;
        self.patiently(|leader, _| leader.has_met_the_nodes(Instant::now()).then_some(())).await?;
        self.confirm().await?;
        Ok(self.with_both(|leader, namespace| ClusterStatus {
            leader: own_name.clone(),
            masters,
            nodes: leader.nodes(),
            space: namespace.space(),
            health: leader.health(namespace),
            settings: *namespace.settings(),
        }))
    }
}
