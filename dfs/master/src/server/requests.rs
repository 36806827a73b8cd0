//! Serving a client's request on the leader.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::time::{Duration, Instant};

use chunkmill_common::identity::Identity;
use chunkmill_common::rpc::{NotLeader, RequestId};
use chunkmill_dfs_protocol::pattern::is_pattern;
use chunkmill_dfs_protocol::status::{ChunkLocation, ClusterStatus, MasterStatus};
use chunkmill_dfs_protocol::ticket::{Chain, Sought};
use chunkmill_dfs_protocol::{
    Allocation, Call, Cited, LOCATE_LIMIT, LocatedFile, OpenedWrite, Ping, Read, Request, Response,
};
use chunkmill_dfs_state::object::ObjectAnswer;
use chunkmill_dfs_state::{
    Change, Command, Commit, Member, Namespace, Outcome, PackCommit, Place, Refusal, WriteId, WriteTarget,
};
use futures_util::future::join_all;

use super::callers::Asker;
use super::{Host, Leading, full_disk};
use crate::{Leader, Rights, reads};

/// Shorter than a client's patience, so that it hears why it waited.
const REPORT_WAIT: Duration = Duration::from_secs(20);
const PING_WAIT: Duration = Duration::from_secs(1);

/// The two ways in which a request ends without a response.
pub(super) enum Stop {
    Redirect(NotLeader),
    Refuse(Refusal),
}

impl Stop {
    /// A refusal is an answer, and a redirect is none.
    pub fn sort<T>(outcome: Result<T, Self>) -> Result<Result<T, Refusal>, NotLeader> {
        match outcome {
            Ok(response) => Ok(Ok(response)),
            Err(Self::Refuse(refusal)) => Ok(Err(refusal)),
            Err(Self::Redirect(redirect)) => Err(redirect),
        }
    }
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
        call: Call<Request>,
    ) -> Result<Result<Response, Refusal>, NotLeader> {
        Stop::sort(self.respond(caller, id, call).await)
    }

    async fn respond(&self, caller: &Identity, id: RequestId, call: Call<Request>) -> Result<Response, Stop> {
        let Call { acting_for, request } = call;
        let asker = &Asker { caller, member: self.identify(caller, acting_for.as_deref()).await?? };
        self.authorise(&asker.member, |rights| rights.check(&request)).await??;
        request.check_lengths()?;
        self.check_disk(id, &request)?;
        if request.depends_on_extents() {
            self.await_search().await?;
        }
        Ok(match request {
            Request::Change(change) => {
                if let Change::Enroll(member) = &change {
                    Member::check_name(&member.name)?;
                }
                if matches!(change, Change::Release) {
                    // The release covers the histories that nodes have shown, so let them all show theirs.
                    self.await_reports().await?;
                }
                Response::Changed(
                    self.propose(Some(id), Command::Change { caller: asker.member.name.clone(), change }).await??,
                )
            }
            Request::Read(read) => self.read(asker, read).await?,
            Request::OpenWrite { target, near } => Response::Opened(self.open_write(asker, id, target, near).await?),
            Request::Allocate { write, wanted } => Response::Chain(self.allocate(asker, write, &wanted).await?),
            Request::Commit(commit) => Response::Changed(self.commit(id, commit, Command::Commit).await?),
            Request::CommitObject(commit, terms) => {
                Response::Changed(self.commit(id, commit, |commit| Command::CommitObject(commit, terms)).await?)
            }
            Request::CommitPack(PackCommit { commit, files }) => Response::Changed(
                self.commit(id, commit, |commit| Command::CommitPack(PackCommit { commit, files })).await?,
            ),
            Request::Follow(cited) => Response::Followed(self.follow(asker, cited).await?),
            Request::OpenFile(place) => Response::Located(self.open_file(asker, &place).await?),
            Request::Locate(chunks) => Response::Locations(self.locate(asker, &chunks).await?),
            Request::Survey(chunks) => {
                self.await_reports().await?;
                Response::Locations(self.locate(asker, &chunks).await?)
            }
            Request::ReportBadReplica { chunk, node } => {
                self.with_leader(|leader| leader.suspect(chunk, &node));
                Response::Changed(Outcome::Done)
            }
            Request::Status => Response::Status(Box::new(self.status().await?)),
            Request::ScratchHolders => Response::ScratchHolders(self.scratch_holders(asker.member.clone()).await?),
            Request::KeptChunks { after } => {
                self.await_reports().await?;
                self.confirm().await?;
                Response::Kept(self.with_both(|leader, namespace| leader.kept(namespace, after)))
            }
        })
    }

    pub(super) async fn patiently<R>(&self, ask: impl FnMut(&mut Leader, &Namespace) -> Option<R>) -> Result<R, Stop> {
        Ok(tokio::time::timeout(REPORT_WAIT, self.wait_for(ask)).await.map_err(|_| Refusal::AwaitingReports)??)
    }

    /// Whether any node is up. A new leader first gives them time to find it.
    pub async fn has_live_node(&self) -> Result<bool, NotLeader> {
        tokio::time::timeout(REPORT_WAIT, self.wait_for(|leader, _| leader.has_live_node())).await.unwrap_or(Ok(false))
    }

    pub(super) async fn await_reports(&self) -> Result<(), Stop> {
        self.patiently(|leader, _| leader.locations_complete().then_some(())).await
    }

    async fn read(&self, asker: &Asker<'_>, read: Read) -> Result<Response, Stop> {
        let hold = match &read {
            Read::Describe(place) | Read::WalkFiles { place, .. } => place.hold,
            _ => None,
        };
        let mut response = self.answer(asker.member.clone(), read).await?;
        match &mut response {
            Response::File(file) | Response::Object(ObjectAnswer::Content((_, file))) => self.vouch(asker, hold, file),
            Response::Files(page) => page.items.iter_mut().for_each(|file| self.vouch(asker, hold, file)),
            _ => {}
        }
        Ok(response)
    }

    async fn answer(&self, member: Arc<Member>, read: Read) -> Result<Response, Stop> {
        self.log().confirm().await?;
        // A pattern's work has no small bound, so it runs aside, on a snapshot. So does a view, which is one.
        let is_slow = matches!(&read, Read::Glob { pattern, .. } if is_pattern(pattern));
        let answered = self.log().peek(|machine| match machine.namespace() {
            namespace if (Rights { member: &member, namespace }).needs_view(&read) => {
                Continue(namespace.seen_by(&member.grants))
            }
            namespace if is_slow => Continue(namespace.clone()),
            namespace => Break(reads::answer(namespace, &member, &read)),
        });
        let snapshot = match answered {
            Break(answer) => return Ok(answer?),
            Continue(snapshot) => snapshot,
        };
        let this = self.clone();
        let answer = tokio::task::spawn_blocking(move || match read {
            Read::Glob { pattern, after } => {
                this.matches().page(&snapshot, (member, pattern), after.as_ref()).map(Response::Entries)
            }
            read => reads::answer(&snapshot, &member, &read),
        });
        let answer = answer.await;
        Ok(answer.map_err(|error| Refusal::Invalid(error.to_string()))??)
    }

    async fn allocate(&self, asker: &Asker<'_>, write: WriteId, wanted: &Allocation) -> Result<Chain, Stop> {
        self.confirm().await?;
        // A ticket for a write that has been closed would be one to alter a file.
        let nodes = self.patiently(|leader, namespace| match namespace.is_open(write) {
            true => leader.allocate(Instant::now(), namespace, wanted),
            false => Some(Err(Refusal::WriteExpired)),
        });
        let nodes = nodes.await??;
        Ok(self.issuer(asker).writing(write, nodes))
    }

    async fn open_write(
        &self,
        asker: &Asker<'_>,
        id: RequestId,
        target: WriteTarget,
        near: Option<String>,
    ) -> Result<OpenedWrite, Stop> {
        let replicas = self.log().peek(|machine| machine.namespace().copies_for(&target));
        let Outcome::Write(write) =
            self.propose(Some(id), Command::OpenWrite { caller: asker.member.name.clone(), target }).await??
        else {
            return Err(Refusal::Invalid("its id was used for another request".to_owned()).into());
        };
        Ok(self.with_both(|leader, namespace| {
            let settings = namespace.settings();
            let nodes = leader.place(&Allocation { near, ..Allocation::new(replicas, settings.chunk_size) });
            // Asked with the chunk's true length, and after waiting for nodes, there may be a longer one.
            // And a repeated request may find its write closed.
            let is_usable = nodes.len() >= replicas.into() && namespace.is_open(write);
            let chain = is_usable.then(|| self.issuer(asker).writing(write, nodes));
            OpenedWrite {
                write,
                chunk_size: settings.chunk_size,
                replicas,
                required: settings.required_copies(replicas),
                chain,
            }
        }))
    }

    async fn commit(
        &self,
        id: RequestId,
        mut commit: Commit,
        command: impl FnOnce(Commit) -> Command,
    ) -> Result<Outcome, Stop> {
        self.patiently(|leader, namespace| leader.check_copies(namespace, &commit)).await??;
        self.with_both(|leader, namespace| {
            // Nobody owns a closed write, and so nobody's word on its chunks counts.
            if namespace.is_open(commit.write) {
                leader.expect(Instant::now(), &commit);
            }
        });
        // Locations are not the log's business.
        commit.chunks.iter_mut().for_each(|chunk| chunk.nodes = Vec::new());
        Ok(self.propose(Some(id), command(commit)).await??)
    }

    async fn follow(&self, asker: &Asker<'_>, cited: Vec<Cited>) -> Result<Vec<Cited>, Stop> {
        if cited.len() > LOCATE_LIMIT {
            return Err(Refusal::Invalid(format!("it asks for more than {LOCATE_LIMIT} extents")).into());
        }
        let extents: Vec<_> = cited.iter().map(|cited| cited.extent).collect();
        let followed = self.log().read(|machine| machine.namespace().follow(&extents)).await?;
        Ok(cited
            .into_iter()
            .zip(followed)
            .map(|(old, new)| self.transfer(asker, old, new))
            .collect::<Result<_, _>>()?)
    }

    async fn open_file(&self, asker: &Asker<'_>, place: &Place) -> Result<LocatedFile, Stop> {
        self.confirm().await?;
        let located = self.patiently(|leader, namespace| match namespace.describe(place) {
            Ok(file) => {
                let locations =
                    file.extents.iter().take(LOCATE_LIMIT).map(|extent| leader.locate(namespace, extent.chunk));
                Some(Ok(LocatedFile { locations: locations.collect::<Option<_>>()?, file }))
            }
            Err(refusal) => Some(Err(refusal)),
        });
        let mut located = located.await??;
        self.vouch(asker, place.hold, &mut located.file);
        for (extent, location) in located.file.extents.iter().zip(&mut located.locations) {
            self.admit(asker, extent.chunk, vec![extent.in_chunk()], location);
        }
        Ok(located)
    }

    async fn locate(&self, asker: &Asker<'_>, chunks: &[Sought]) -> Result<Vec<ChunkLocation>, Stop> {
        if chunks.len() > LOCATE_LIMIT {
            return Err(Refusal::Invalid(format!("it asks for more than {LOCATE_LIMIT} chunks")).into());
        }
        self.confirm().await?;
        let locate = |leader: &mut Leader, namespace: &Namespace| {
            chunks.iter().map(|sought| leader.locate(namespace, sought.chunk)).collect()
        };
        let mut locations: Vec<ChunkLocation> = self.patiently(locate).await?;
        for (sought, location) in chunks.iter().zip(&mut locations) {
            self.admit(asker, sought.chunk, self.redeem(asker, sought)?, location);
        }
        Ok(locations)
    }

    async fn status(&self) -> Result<ClusterStatus, Stop> {
        let own_name = &self.endpoint().identity().name;
        let masters = self.masters().await;
        self.patiently(|leader, _| leader.has_met_the_nodes(Instant::now()).then_some(())).await?;
        self.confirm().await?;
        Ok(self.with_both(|leader, namespace| {
            let mut status = ClusterStatus::new(own_name.clone(), *namespace.settings());
            status.masters = masters;
            status.nodes = leader.nodes();
            status.space = namespace.space();
            status.health = leader.health(namespace);
            status.other_releases = leader.other_releases();
            status.metadata_copies = self.metadata_copies().status(namespace.mark());
            status
        }))
    }

    pub(super) async fn masters(&self) -> Vec<MasterStatus> {
        let own_name = &self.endpoint().identity().name;
        join_all(self.log().members().into_iter().map(|master| async move {
            let (up, space) = if master.name == *own_name {
                (true, self.log().disk_space())
            } else {
                self.endpoint().call::<Ping>(master.address, &(), PING_WAIT).await.unwrap_or_default()
            };
            let problem = full_disk::problem(space).map(str::to_owned);
            MasterStatus::new(master.name, master.address, up, problem)
        }))
        .await
    }
}
