//! Answers clients' requests about jobs, and takes workers' links.

use std::path::Path;
use std::sync::Arc;

use chunkmill_common::exit_on_panic;
use chunkmill_common::identity::Role;
use chunkmill_common::rpc::{Caller, Endpoint, LONGEST_REQUEST, NotLeader, RequestId};
use chunkmill_common::task::blocking;
use chunkmill_dfs::{HoldId, Refusal};
use chunkmill_dfs_master::{ActiveLeader, Master, RequestClass, Rights};
use chunkmill_dfs_protocol::ClientCall;
use chunkmill_dfs_state::{Member, abbreviate};
use chunkmill_mapreduce_master::coordinator::CoordinatorInput;
use chunkmill_mapreduce_master::history::replay_inputs;
use chunkmill_mapreduce_master::outside::{MixedTree, OutsideListing};
use chunkmill_mapreduce_master::plan::plan_submission;
use chunkmill_mapreduce_protocol::error::JobServiceError;
use chunkmill_mapreduce_protocol::outside::location::normalise_allowed;
use chunkmill_mapreduce_protocol::outside::{Access, OutsideOptions};
use chunkmill_mapreduce_protocol::report::{AttemptLog, JobReport, JobReportExt, JobState};
use chunkmill_mapreduce_protocol::scheduler_status::MAX_WEIGHT;
use chunkmill_mapreduce_protocol::services::{JobRequest, JobResponse, JobService, JobSubmission, WorkerService};
use chunkmill_mapreduce_state::ids::{JobId, TaskId};
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use chunkmill_mapreduce_state::{
    Cluster, ClusterAnswer, ClusterCommand, DraftId, JobAnswer, JobCommand, JobOutcome, SubmissionCommand,
};
use chunkmill_raft::ProposeError;
use chunkmill_state::LeaderEpoch;
use chunkmill_task::job_registry::JobRegistry;
use futures_util::TryFutureExt;
use tokio::sync::{oneshot, watch};

use crate::history::JobHistory;
use crate::inbox::Inbox;
use crate::outside::{self, KeyHolders, Keyring, Sessions};
use crate::overview::Overview;
use crate::submission::{self, SubmissionLog};
use crate::{DfsTree, access, leader};

/// Adds MapReduce to a master. `folder` is the master's own, and `built_ins` the jobs that its nodes can run unaided.
pub fn serve(master: &Master<Cluster>, endpoint: &Endpoint, folder: &Path, built_ins: fn() -> JobRegistry) -> Overview {
    let history = Arc::new(JobHistory::open(&folder.join("history")));
    let (sender, inbox) = watch::channel(None);
    let (sessions, keyring) = outside::serve(master, endpoint, inbox.clone());
    let lead = leader::lead(master.clone(), history.clone(), (endpoint.clone(), keyring.clone()), sender);
    tokio::spawn(exit_on_panic("the scheduler", lead));

    let overview = Overview::new(master.clone(), endpoint.clone(), history.clone(), inbox.clone());
    let server = Arc::new(JobServer {
        master: master.clone(),
        history,
        overview: overview.clone(),
        inbox,
        built_ins,
        sessions,
        keyring,
    });
    let for_links = server.clone();
    endpoint.serve_leader_streams::<WorkerService, _>(move |caller: Caller, mut node, offer| {
        let (coordinator, elsewhere) = (for_links.inbox.borrow().clone(), for_links.master.log().not_leader());
        node.name = caller.name.clone();
        let is_member = for_links.master.log().peek(|cluster| cluster.dfs.members().identify(&caller, None).is_ok());
        async move {
            match coordinator.filter(|_| is_member) {
                Some(coordinator) => leader::serve_link(coordinator, node, offer.accept().await?).await,
                None => offer.redirect(elsewhere).await,
            }
        }
    });
    endpoint.serve_leader::<JobService, _>(move |caller: Caller, id, call| {
        let server = server.clone();
        async move {
            match server.authorise_and_answer(&caller, id, call).await {
                Ok(response) => Ok(Ok(response)),
                Err(Unanswered::Error(error)) => Ok(Err(error)),
                Err(Unanswered::NotLeader(elsewhere)) => Err(elsewhere),
            }
        }
    });
    overview
}

struct JobServer {
    master: Master<Cluster>,
    history: Arc<JobHistory>,
    overview: Overview,
    inbox: Inbox,
    built_ins: fn() -> JobRegistry,
    sessions: Sessions,
    keyring: Keyring,
}

/// Why a request got no response: the client either gets an error, or is sent to the leader.
enum Unanswered {
    Error(JobServiceError),
    NotLeader(NotLeader),
}

impl From<JobServiceError> for Unanswered {
    fn from(error: JobServiceError) -> Self {
        Self::Error(error)
    }
}

impl From<NotLeader> for Unanswered {
    fn from(elsewhere: NotLeader) -> Self {
        Self::NotLeader(elsewhere)
    }
}

impl JobServer {
    async fn authorise_and_answer(
        &self,
        caller: &Caller,
        id: RequestId,
        call: ClientCall<JobRequest>,
    ) -> Result<JobResponse, Unanswered> {
        let (log, ClientCall { acting_for, request }) = (self.master.log(), call);
        let member = self.leading()?.identify(caller, acting_for.as_deref()).await?.map_err(JobServiceError::Denied)?;
        let check = |cluster: &Cluster| {
            access::check(Rights { member: &member, namespace: cluster.dfs.namespace() }, &cluster.jobs, &request)
        };
        log.read(check).await??;
        // A submission waits within its own time limit. A report may wait for its job, and costs little meanwhile.
        let _permit = match &request {
            JobRequest::Check(_) => Some(self.leading()?.admit(&member, RequestClass::Planning).await),
            JobRequest::List { .. } | JobRequest::Logs { .. } | JobRequest::ReplayTasks { .. } => {
                Some(self.leading()?.admit(&member, RequestClass::Bulk).await)
            }
            _ => None,
        };
        let shown = |report| access::shown_to(&member, report);
        Ok(match self.answer(caller, &member, id, request).await? {
            JobResponse::Report(report) => JobResponse::Report(JsonEncoded::new(shown(report.into_inner()))),
            JobResponse::Reports { reports, next } => JobResponse::Reports {
                reports: JsonEncoded::new(reports.into_inner().into_iter().map(shown).collect()),
                next,
            },
            other => other,
        })
    }

    async fn answer(
        &self,
        identity: &Caller,
        member: &Member,
        id: RequestId,
        request: JobRequest,
    ) -> Result<JobResponse, Unanswered> {
        let (log, caller) = (self.master.log(), member.name.as_str());
        match request {
            JobRequest::Check(mut submission) => {
                let (outside, _) = self.authorise_outside(member, &mut submission, true)?.unzip();
                let spec = submission.complete(self.built_ins).map_err(JobServiceError::Spec)?;
                let owner = member.name.clone();
                let would_run = move |Cluster { jobs, dfs, .. }: &Cluster| {
                    MixedTree::run(&DfsTree(dfs), outside.as_deref(), |tree| {
                        plan_submission((jobs, tree, dfs.settings()), &owner, &spec, None).map(|job| job.is_some())
                    })
                };
                let would_run = self.on_snapshot(would_run).await?.map_err(JobServiceError::Plan)?;
                Ok(if would_run { JobResponse::WouldRun } else { JobResponse::Unchanged })
            }
            JobRequest::Submit { submission, uploads } => self.submit(member, id, submission, uploads).await,
            JobRequest::Report { job, wait } => {
                let job = self.find(&job).await?;
                let _still_running = tokio::time::timeout(wait.min(JobRequest::LONGEST_WAIT), self.ended(job)).await;
                self.report(job).await
            }
            JobRequest::List { after } => {
                let page = log.read(|cluster| {
                    let later = cluster.jobs.all().filter(|job| Some(job.id) > after);
                    JobResponse::page_of_reports(later.map(|job| (job.id, JobReport::of(job, log.uptime_ms()))))
                });
                Ok(page.await?)
            }
            JobRequest::Kill { job } => {
                let job = self.find(&job).await?;
                let attempts = Some(self.live_report(job).await?.0.attempts);
                let outcome = JobOutcome::Killed { by: caller.to_owned() };
                self.propose(Some(id), ClusterCommand::Job(JobCommand::End { job, outcome, attempts })).await?;
                self.report(job).await
            }
            JobRequest::Logs { job, task, after } => self.logs(self.find(&job).await?, task, after).await,
            JobRequest::ReplayTasks { job, from, most } => {
                let replay_tasks = move |Cluster { jobs, dfs, .. }: &Cluster| {
                    let record = access::find(jobs, &job)?;
                    let is_held = record.hold.is_some_and(|hold| dfs.namespace().has_hold(hold));
                    let replay_tasks = replay_inputs::replay_tasks(record, is_held, dfs.settings(), from, most)?;
                    replay_inputs::check_files(dfs.namespace(), record, &replay_tasks).map(|()| replay_tasks)
                };
                Ok(JobResponse::ReplayTasks(self.on_snapshot(replay_tasks).await??))
            }
            JobRequest::Extents { job, pin } => {
                let found = log.read(|cluster| {
                    let record = access::find(&cluster.jobs, &job)?;
                    replay_inputs::extents(cluster.dfs.namespace(), record, pin)
                        .map(|extents| (pin.place(record.hold), extents))
                });
                let (place, extents) = found.await??;
                Ok(JobResponse::Extents(self.leading()?.claim_extents(identity, &place, extents)))
            }
            JobRequest::GiveCredentials { job, access } => {
                let job = self.find(&job).await?;
                self.give_credentials(job, access).await?;
                self.report(job).await
            }
            JobRequest::Allow { added, removed } => self.allow(caller, id, [added, removed]).await,
            JobRequest::SchedulerStatus => {
                Ok(JobResponse::SchedulerStatus(self.ask(CoordinatorInput::AskStatus).await?))
            }
            JobRequest::SetWeight { member, weight } => self.set_weight(caller, id, member, weight).await,
        }
    }

    async fn set_weight(
        &self,
        by: &str,
        id: RequestId,
        member: String,
        weight: u32,
    ) -> Result<JobResponse, Unanswered> {
        let role = self
            .master
            .log()
            .peek(|cluster| cluster.dfs.members().get(&member).filter(|it| !it.revoked).map(|it| it.role));
        if !matches!(role, Some(Role::User | Role::Admin)) {
            return Err(JobServiceError::NoSuchPerson(abbreviate(&member)).into());
        } else if !(1..=MAX_WEIGHT).contains(&weight) {
            return Err(JobServiceError::BadWeight(weight).into());
        }
        self.propose(Some(id), ClusterCommand::SetWeight { by: by.to_owned(), member, weight }).await?;
        Ok(JobResponse::WeightSet)
    }

    /// Limits a submission to what its member may reach outside the cluster, and returns what has been listed for it,
    /// and by which nodes.
    fn authorise_outside(
        &self,
        member: &Member,
        submission: &mut JobSubmission,
        more_follows: bool,
    ) -> Result<Option<(Arc<OutsideListing>, KeyHolders)>, Unanswered> {
        let Some(session) = &mut submission.session else { return Ok(None) };
        self.sessions.authorise(member, session).map_err(|error| JobServiceError::Plan(error.into()))?;
        Ok(Some(self.sessions.listing(self.sessions.nodes()?, member, session, more_follows)))
    }

    /// Credentials for another endpoint than the job's are dropped.
    async fn give_credentials(&self, job: JobId, Access { options, credentials }: Access) -> Result<(), NotLeader> {
        let plan = self.master.log().peek(|cluster| cluster.jobs.get(job).map(|record| record.plan.clone()));
        let url = |options: OutsideOptions| options.s3.map(|s3| s3.url);
        let fits = plan.and_then(|plan| OutsideOptions::of(&plan)).map(url) == Some(url(options));
        if let Some(credentials) = credentials.filter(|_| fits) {
            self.keyring.give(&self.sessions.nodes()?, job, credentials).await;
        }
        Ok(())
    }

    async fn allow(&self, by: &str, id: RequestId, lists: [Vec<String>; 2]) -> Result<JobResponse, Unanswered> {
        let [added, removed] =
            lists.map(|places| places.iter().map(|it| normalise_allowed(it)).collect::<Result<Vec<_>, _>>());
        let unfit = |why| JobServiceError::Denied(Refusal::Invalid(why));
        let (added, removed) = (added.map_err(unfit)?, removed.map_err(unfit)?);
        if !added.is_empty() || !removed.is_empty() {
            self.propose(Some(id), ClusterCommand::Allow { by: by.to_owned(), added, removed }).await?;
        }
        Ok(JobResponse::Allowed(self.master.log().read(|cluster| cluster.allowed.iter().cloned().collect()).await?))
    }

    fn leading(&self) -> Result<ActiveLeader<Cluster>, NotLeader> {
        let leading = self.master.leading().borrow().clone();
        leading.ok_or_else(|| self.master.log().not_leader())
    }

    async fn on_snapshot<R: Send + 'static>(
        &self,
        work: impl FnOnce(&Cluster) -> R + Send + 'static,
    ) -> Result<R, NotLeader> {
        let snapshot = self.master.log().read(Cluster::clone).await?;
        Ok(blocking(move || work(&snapshot)).await)
    }

    async fn submit(
        &self,
        member: &Member,
        id: RequestId,
        mut submission: JobSubmission,
        uploads: Option<HoldId>,
    ) -> Result<JobResponse, Unanswered> {
        let (owner, (outside, listers)) =
            (&member.name, self.authorise_outside(member, &mut submission, false)?.unzip());
        let access = submission.session.as_ref().map(|session| session.access.clone());
        let (spec, leading) = (submission.complete(self.built_ins).map_err(JobServiceError::Spec)?, self.leading()?);
        if !leading.has_live_node().await? {
            return Err(JobServiceError::NoNodeUp.into());
        }
        let (log, draft) =
            (RequestLog { server: self, epoch: leading.epoch(), id, outside }, DraftId(chunkmill_common::random()));
        let submitted = tokio::time::timeout(LONGEST_REQUEST, async {
            let _permit = leading.admit(member, RequestClass::Planning).await;
            submission::submit(&log, draft, owner, &spec, uploads).await
        });
        let too_slow = |_| JobServiceError::SubmissionTimedOut;
        let answer = submitted.await;
        // A listing may be long, and takes a while to free.
        log.outside.into_iter().for_each(|listing| drop(tokio::task::spawn_blocking(move || drop(listing))));
        match answer.map_err(too_slow)?? {
            JobAnswer::Submitted(job) => {
                // The client learns of the job only once its credentials would outlive this leader.
                if let Some((access, listers)) = access.zip(listers) {
                    self.keyring.holders(job).add(listers.names());
                    self.give_credentials(job, access).await?;
                }
                self.report(job).await
            }
            JobAnswer::Unchanged => Ok(JobResponse::Unchanged),
            JobAnswer::Refused(refusal) => Err(JobServiceError::NotAdmitted(refusal).into()),
            JobAnswer::Rejected => Err(JobServiceError::LeaderChanged.into()),
            JobAnswer::Done | JobAnswer::NameTaken { .. } => Err(JobServiceError::RequestIdReused.into()),
        }
    }

    async fn propose(&self, id: Option<RequestId>, command: ClusterCommand) -> Result<JobAnswer, Unanswered> {
        match self.master.log().propose(id, command).await {
            Ok(ClusterAnswer::Job(answer)) => Ok(answer),
            Ok(ClusterAnswer::Dfs(_)) => Err(JobServiceError::RequestIdReused.into()),
            Err(ProposeError::NotLeader(elsewhere)) => Err(elsewhere.into()),
            Err(ProposeError::TooOld) => Err(JobServiceError::RequestTooOld.into()),
            Err(ProposeError::TooLarge) => Err(JobServiceError::RequestTooLarge.into()),
        }
    }

    async fn find(&self, name: &str) -> Result<JobId, Unanswered> {
        Ok(self.master.log().read(|cluster| access::find(&cluster.jobs, name).map(|record| record.id)).await??)
    }

    async fn ended(&self, job: JobId) {
        let log = self.master.log();
        let running =
            || log.peek(|cluster| cluster.jobs.get(job).is_some_and(|it| it.summary.is_none() || it.is_finishing()));
        let (mut applied, mut inbox) = (log.applied(), self.inbox.clone());
        tokio::select! {
            _ = applied.wait_for(|_| !running()).map_ok(drop) => {}
            _ = inbox.wait_for(Option::is_none).map_ok(drop) => {}
        }
    }

    async fn live_report(&self, job: JobId) -> Result<(JobReport, Vec<JsonEncoded<AttemptLog>>), Unanswered> {
        self.ask(|reply| CoordinatorInput::Ask { job, reply }).await
    }

    async fn ask<T>(&self, question: impl FnOnce(oneshot::Sender<T>) -> CoordinatorInput) -> Result<T, Unanswered> {
        let (reply, answer) = oneshot::channel();
        let coordinator = self.inbox.borrow().clone().ok_or_else(|| self.master.log().not_leader())?;
        let _deposed = coordinator.send(question(reply)).await;
        Ok(answer.await.map_err(|_| self.master.log().not_leader())?)
    }

    async fn report(&self, job: JobId) -> Result<JobResponse, Unanswered> {
        let mut report = self.live_report(job).await?.0;
        report.needs_credentials = report.state == JobState::Running && self.keyring.is_lost(job);
        Ok(JobResponse::Report(JsonEncoded::new(report)))
    }

    async fn logs(&self, job: JobId, task: Option<TaskId>, after: Option<Vec<u8>>) -> Result<JobResponse, Unanswered> {
        let (_, running) = self.live_report(job).await?;
        let mut logs = Vec::new();
        if let Some(task) = task.filter(|_| after.is_none()) {
            logs.extend(self.overview.attempts_elsewhere(job, task).await);
        }
        let (own, next) = self.history.page(job, task, after);
        logs.extend(own);
        if next.is_none() {
            let name = task.map(|task| task.to_string());
            let wanted = running.into_iter().filter(|log| name.as_ref().is_none_or(|name| log.task == *name));
            logs.extend(wanted.map(JsonEncoded::into_inner));
        }
        Ok(JobResponse::Logs { logs: JsonEncoded::new(logs), next })
    }
}

/// The log, for one request and one epoch.
struct RequestLog<'a> {
    server: &'a JobServer,
    epoch: LeaderEpoch,
    id: RequestId,
    outside: Option<Arc<OutsideListing>>,
}

impl SubmissionLog for RequestLog<'_> {
    type Error = Unanswered;

    async fn plan<R: Send + 'static>(
        &self,
        work: impl FnOnce(&Cluster) -> R + Send + 'static,
    ) -> Result<R, Unanswered> {
        Ok(self.server.on_snapshot(work).await?)
    }

    fn peek<R>(&self, look: impl FnOnce(&Cluster) -> R) -> R {
        self.server.master.log().peek(look)
    }

    async fn propose(&self, command: SubmissionCommand, is_last: bool) -> Result<JobAnswer, Unanswered> {
        // A change of epoch has dropped the draft, even if this master is the leader again.
        if *self.server.master.log().leadership().borrow() != Some(self.epoch) {
            return Err(self.server.master.log().not_leader().into());
        }
        self.server.propose(is_last.then_some(self.id), ClusterCommand::Submission(command)).await
    }

    fn outside(&self) -> Option<Arc<OutsideListing>> {
        self.outside.clone()
    }

    fn send(&self, command: SubmissionCommand) {
        drop(self.server.master.log().submit(None, ClusterCommand::Submission(command)));
    }
}
