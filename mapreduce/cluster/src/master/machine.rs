//! The replicated state of a master: the DFS's namespace and the job table, so that one entry can change both.

use chunkmill_common::codec::{self, CodecError, Format};
use chunkmill_common::replicated::{Context, Machine};
use chunkmill_dfs::master::{self as dfs, Host, Namespace};
use chunkmill_dfs::protocol::Change;
use chunkmill_state::{Digest, Hasher, Migrate};
use serde::{Deserialize, Serialize};

use super::access;
use super::table::{Ending, JobAnswer, JobCommand, JobTable, Moment};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Cluster {
    pub namespace: Namespace,
    pub jobs: JobTable,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    Dfs(dfs::Command),
    Job(JobCommand),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Answer {
    Dfs(dfs::Answer),
    Job(JobAnswer),
}

#[derive(Deserialize)]
pub struct ClusterV1(chunkmill_dfs_state::v1::Namespace, JobTable);

chunkmill_state::first_version!(ClusterV1);

impl Migrate for Cluster {
    const SINCE: u16 = 2;
    type Previous = ClusterV1;

    fn migrate(ClusterV1(namespace, jobs): ClusterV1) -> Self {
        Self { namespace: Namespace::migrate(namespace), jobs }
    }
}

impl Digest for Cluster {
    fn feed(&self, hasher: &mut Hasher) {
        self.namespace.feed(hasher);
    }
}

impl Machine for Cluster {
    const FORMAT: Format = Format::new("cluster state", *b"CMcs", 2);
    type Command = Command;
    type Answer = Answer;

    fn apply(&mut self, context: Context, command: Command) -> Answer {
        match command {
            Command::Dfs(command) => {
                let narrowed_by = match &command {
                    dfs::Command::Change { caller, change: Change::Revoke(_) | Change::SetGrants { .. } } => {
                        Some(caller.clone())
                    }
                    _ => None,
                };
                let answer = self.namespace.apply(context, command);
                if let Some(admin) = narrowed_by {
                    self.end_disallowed_jobs(context, &admin);
                }
                Answer::Dfs(answer)
            }
            Command::Job(command) => {
                self.namespace.advance(context);
                Answer::Job(self.apply_to_jobs(context, command))
            }
        }
    }

    fn replay(&mut self, version: u16, context: Context, command: &[u8]) -> Result<Answer, CodecError> {
        Ok(match command {
            [0, 10, rest @ ..] => Answer::Dfs(self.namespace.replay(version, context, &[&[10], rest].concat())?),
            _ => self.apply(context, codec::decode(command)?),
        })
    }

    fn finish_migration(&mut self) {
        self.namespace.finish_migration();
    }

    fn admits_master(&self, name: &str) -> bool {
        self.namespace.admits_master(name)
    }

    fn begin_era(&mut self, context: Context) {
        self.namespace.begin_era(context);
    }
}

impl Cluster {
    fn apply_to_jobs(&mut self, context: Context, command: JobCommand) -> JobAnswer {
        let (uploads, allowed) = match &command {
            JobCommand::Submit { owner, spec, uploads } => {
                (*uploads, access::check_again(&self.namespace, owner, spec, &[]))
            }
            _ => (None, Ok(())),
        };
        let settings = *self.namespace.settings();
        let moment = Moment { time_ms: context.time_ms, era: context.era as u32, settings, numbered: true };
        let answer = match allowed {
            Ok(()) => self.jobs.apply(&mut self.namespace, moment, command),
            Err(refusal) => JobAnswer::Refused(access::refused(refusal)),
        };
        if let Some(hold) = uploads {
            self.namespace.drop_hold(hold);
        }
        answer
    }

    /// A job runs no longer than its owner may read its input and write its output.
    fn end_disallowed_jobs(&mut self, context: Context, admin: &str) {
        let disallowed = self
            .jobs
            .running()
            .filter(|job| access::check_again(&self.namespace, &job.owner, &job.spec, &job.inputs.roots).is_err());
        for job in Vec::from_iter(disallowed.map(|job| job.id)) {
            let ending = Ending::Killed { by: format!("{admin}, who took from its owner the rights that it needs") };
            self.apply_to_jobs(context, JobCommand::End { job, ending, attempts: None });
        }
    }
}

impl Host for Cluster {
    fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    fn wrap(command: dfs::Command) -> Command {
        Command::Dfs(command)
    }

    fn unwrap(answer: Answer) -> Option<dfs::Answer> {
        if let Answer::Dfs(answer) = answer { Some(answer) } else { None }
    }

    fn runs_jobs(&self) -> bool {
        self.jobs.running().next().is_some()
    }
}
