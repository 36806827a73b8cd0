//! Answers clients' requests about jobs, and takes workers' links.

use std::path::Path;
use std::sync::Arc;

use chunkmill_common::replicated::ProposeError;
use chunkmill_common::rpc::{Caller, Endpoint, NotLeader, RequestId};
use chunkmill_common::vital;
use chunkmill_dfs::master::{Master, Rights};
use chunkmill_dfs::protocol::Call;
use chunkmill_dfs::{HoldId, Member};
use chunkmill_job::Program;
use futures_util::TryFutureExt;
use tokio::sync::{oneshot, watch};

use super::coordinator::Input;
use super::history::History;
use super::leader::{self, Inbox};
use super::machine::{Answer, Cluster, Command};
use super::overview::Overview;
use super::table::{Ending, JobAnswer, JobCommand};
use super::{access, dfs_tree, duties};
use crate::Error;
use crate::clock::now_ms;
use crate::ids::{JobId, TaskId};
use crate::portable::Portable;
use crate::protocol::{Jobs, Links, Request, Response, Submission};
use crate::report::{AttemptLog, JobReport};

/// Adds MapReduce to a master. `folder` is the master's own, and `built_ins` the jobs that its nodes can run unaided.
pub fn serve(
    master: &Master<Cluster>,
    endpoint: &Endpoint,
    folder: &Path,
    built_ins: fn() -> Program,
) -> Result<Overview, Error> {
    let path = folder.join("history");
    let history = Arc::new(History::open(&path).map_err(Error::local("open the job history in", &path))?);
    let (sender, inbox) = watch::channel(None);
    tokio::spawn(vital("the scheduler", leader::lead(master.clone(), history.clone(), sender)));

    let overview = Overview::new(master.clone(), endpoint.clone(), history.clone(), inbox.clone());
    let server = Arc::new(Server { master: master.clone(), history, inbox, built_ins });
    let for_links = server.clone();
    endpoint.serve_leader_streams::<Links, _>(move |caller: Caller, mut node, offer| {
        let (coordinator, elsewhere) = (for_links.inbox.borrow().clone(), for_links.master.log().not_leader());
        node.name = caller.name.clone();
        let is_member = for_links.master.log().peek(|cluster| cluster.namespace.identify(&caller, None).is_ok());
        async move {
            match coordinator.filter(|_| is_member) {
                Some(coordinator) => leader::serve_link(coordinator, node, offer.accept().await?).await,
                None => offer.redirect(elsewhere).await,
            }
        }
    });
    endpoint.serve_leader::<Jobs, _>(move |caller: Caller, id, call| {
        let server = server.clone();
        async move {
            match server.admit(&caller, id, call).await {
                Ok(response) => Ok(Ok(response)),
                Err(Setback::Error(error)) => Ok(Err(error)),
                Err(Setback::NotLeader(elsewhere)) => Err(elsewhere),
            }
        }
    });
    Ok(overview)
}

struct Server {
    master: Master<Cluster>,
    history: Arc<History>,
    inbox: Inbox,
    built_ins: fn() -> Program,
}

enum Setback {
    Error(Error),
    NotLeader(NotLeader),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<NotLeader> for Setback {
    fn from(elsewhere: NotLeader) -> Self {
        Self::NotLeader(elsewhere)
    }
}

impl Server {
    async fn admit(&self, caller: &Caller, id: RequestId, call: Call<Request>) -> Result<Response, Setback> {
        let (log, Call { acting_for, request }) = (self.master.log(), call);
        let leading = self.master.leading().borrow().clone().ok_or_else(|| log.not_leader())?;
        let member = leading.identify(caller, acting_for.as_deref()).await?.map_err(access::refused)?;
        let check = |cluster: &Cluster| {
            access::check(Rights { member: &member, namespace: &cluster.namespace }, &cluster.jobs, &request)
        };
        log.read(check).await??;
        let shown = |report| access::shown_to(&member, report);
        Ok(match self.answer(&member, id, request).await? {
            Response::Report(report) => Response::Report(Portable::new(shown(report.into_inner()))),
            Response::Reports(all) => {
                Response::Reports(Portable::new(all.into_inner().into_iter().map(shown).collect()))
            }
            other => other,
        })
    }

    async fn answer(&self, member: &Member, id: RequestId, request: Request) -> Result<Response, Setback> {
        let (log, caller) = (self.master.log(), member.name.as_str());
        match request {
            Request::Check(submission) => {
                let spec = submission.complete(self.built_ins)?;
                let inputs = log.read(|cluster| cluster.jobs.check(&cluster.namespace, caller, &spec)).await??;
                Ok(if inputs.is_some() { Response::WouldRun } else { Response::Unchanged })
            }
            Request::Submit { submission, uploads } => self.submit(caller, id, submission, uploads).await,
            Request::Report { job, wait } => {
                let job = self.find(&job).await?;
                let _still_running = tokio::time::timeout(wait.min(Request::LONGEST_WAIT), self.ended(job)).await;
                self.report(job).await
            }
            Request::List => {
                let reports =
                    log.read(|cluster| cluster.jobs.all().map(|job| job.report(now_ms()).in_brief()).collect());
                Ok(Response::Reports(Portable::new(reports.await?)))
            }
            Request::Kill { job } => {
                let job = self.find(&job).await?;
                let attempts = Some(self.ask(job).await?.0.attempts);
                self.propose(id, JobCommand::End { job, ending: Ending::Killed { by: caller.to_owned() }, attempts })
                    .await?;
                self.report(job).await
            }
            Request::Logs { job, task, after } => self.logs(self.find(&job).await?, task, after).await,
            Request::Duties { job, from, most } => {
                let duties = log.read(|cluster| {
                    let record = cluster.jobs.find(&job)?;
                    let sources = dfs_tree::sources(&cluster.namespace, record);
                    duties::duties(record, sources, cluster.namespace.settings(), from, most)
                });
                Ok(Response::Duties(duties.await??))
            }
        }
    }

    async fn submit(
        &self,
        owner: &str,
        id: RequestId,
        submission: Submission,
        uploads: Option<HoldId>,
    ) -> Result<Response, Setback> {
        let spec = Portable::new(submission.complete(self.built_ins)?);
        let leading = self.master.leading().borrow().clone().ok_or_else(|| self.master.log().not_leader())?;
        if !leading.has_live_node().await? {
            return Err(Error::Refused("cannot run a job: no node is up; see \"chunkmill status\"".into()).into());
        }
        match self.propose(id, JobCommand::Submit { owner: owner.to_owned(), spec, uploads }).await? {
            JobAnswer::Submitted(job) => self.report(job).await,
            JobAnswer::Refused(error) => Err(error.into()),
            JobAnswer::Unchanged | JobAnswer::Done | JobAnswer::Rejected => Ok(Response::Unchanged),
        }
    }

    async fn propose(&self, id: RequestId, command: JobCommand) -> Result<JobAnswer, Setback> {
        match self.master.log().propose(Some(id), Command::Job(command)).await {
            Ok(Answer::Job(answer)) => Ok(answer),
            Ok(Answer::Dfs(_)) => {
                Err(Error::Cluster("the request's id was used before, for another request".into()).into())
            }
            Err(ProposeError::NotLeader(elsewhere)) => Err(elsewhere.into()),
            Err(error) => Err(Error::Cluster(error.to_string()).into()),
        }
    }

    async fn find(&self, name: &str) -> Result<JobId, Setback> {
        Ok(self.master.log().read(|cluster| cluster.jobs.find(name).map(|record| record.id)).await??)
    }

    async fn ended(&self, job: JobId) {
        let log = self.master.log();
        let running = || log.peek(|cluster| cluster.jobs.get(job).is_some_and(|record| record.ending.is_none()));
        let (mut applied, mut inbox) = (log.applied(), self.inbox.clone());
        tokio::select! {
            _ = applied.wait_for(|_| !running()).map_ok(drop) => {}
            _ = inbox.wait_for(Option::is_none).map_ok(drop) => {}
        }
    }

    async fn ask(&self, job: JobId) -> Result<(JobReport, Vec<Portable<AttemptLog>>), Setback> {
        let (reply, answer) = oneshot::channel();
        let coordinator = self.inbox.borrow().clone().ok_or_else(|| self.master.log().not_leader())?;
        let _deposed = coordinator.send(Input::Ask { job, reply }).await;
        Ok(answer.await.map_err(|_| self.master.log().not_leader())?)
    }

    async fn report(&self, job: JobId) -> Result<Response, Setback> {
        Ok(Response::Report(Portable::new(self.ask(job).await?.0)))
    }

    async fn logs(&self, job: JobId, task: Option<TaskId>, after: Option<Vec<u8>>) -> Result<Response, Setback> {
        let (_, running) = self.ask(job).await?;
        let (mut logs, next) = self.history.page(job, task, after);
        if next.is_none() {
            let name = task.map(|task| task.to_string());
            let wanted = running.into_iter().filter(|log| name.as_ref().is_none_or(|name| log.task == *name));
            logs.extend(wanted.map(Portable::into_inner));
        }
        Ok(Response::Logs { logs: Portable::new(logs), next })
    }
}
