//! Runs a job in the foreground: shows its progress, kills it on Ctrl-C, and prints how it ended.

use std::fmt::Display;

use anyhow::{anyhow, bail};
use chunkmill_mapreduce::{Client, Job, JobHandle, JobReport, JobState};
use chunkmill_mapreduce_client::ClientExt;
use chunkmill_pipeline::follow::{self, KillError, SubmitError};

use super::{hadoop_log, summary};
use crate::cli::{ClusterOption, Interrupts, Progress, Stdout, note, print_json};

/// What is printed on standard output when a job has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OutputStyle {
    Summary,
    Json,
    Quiet,
    /// Nothing, but the job's progress is logged on standard error as Hadoop logs it.
    Hadoop,
}

/// From the flag `--json`.
impl From<bool> for OutputStyle {
    fn from(json: bool) -> Self {
        if json { Self::Json } else { Self::Summary }
    }
}

/// Runs and follows jobs, on a cluster or on this machine.
pub struct Runner {
    pub client: Client,
    /// What a suggested command needs in order to reach the same place.
    cluster_flag: String,
}

impl Runner {
    pub fn new(cluster: &ClusterOption, local: bool) -> anyhow::Result<Self> {
        Ok(if local {
            Self { client: Client::local_with(chunkmill_builtin::program), cluster_flag: String::new() }
        } else {
            Self { client: cluster.choose()?.connect()?.into(), cluster_flag: cluster.as_typed() }
        })
    }

    /// The runner for wherever the job with this id ran, and the job.
    pub fn of_job(cluster: &ClusterOption, id: &str) -> anyhow::Result<(Self, JobHandle)> {
        let runner = Self::new(cluster, id.to_ascii_lowercase().starts_with("local-"))?;
        let job = runner.client.job(id);
        Ok((runner, job))
    }

    /// A command about a job, in quotes, that works as printed.
    pub fn command(&self, verb: &str, job: impl Display) -> String {
        format!("\"mapreduce {verb} {job}{}\"", self.cluster_flag)
    }

    /// Fails unless the job succeeds.
    pub async fn run(&self, job: Job, style: impl Into<OutputStyle>) -> anyhow::Result<()> {
        let (style, mut interrupts) = (style.into(), Interrupts::catch()?);
        let (job, interrupted) = match follow::submit(self.client.submit(job), interrupts.next()).await {
            // Callers look for this error's own type, to tell wrong usage from a failure.
            Err(SubmitError::Failed(error)) => return Err(error.into()),
            submitted => submitted?,
        };
        match style {
            OutputStyle::Quiet => {}
            OutputStyle::Hadoop => hadoop_log::started(job.id()),
            _ => note(format_args!("{} started", job.id())),
        }
        let follow = async {
            match style {
                OutputStyle::Hadoop => self.watch(&job, hadoop_log::progress(), hadoop_log::warn).await,
                _ => self.follow(&job).await,
            }
        };
        if !interrupted {
            tokio::select! {
                report = follow => return self.print_end(&report?, style),
                () = interrupts.next() => {}
            }
        }
        let if_interrupted = format!("{} may still be running", job.id());
        self.print_end(&interrupts.guard(&if_interrupted, self.kill(&job)).await?, style)
    }

    /// Submits a job, prints its id or its report, and leaves it running.
    pub async fn detach(&self, job: Job, json: bool) -> anyhow::Result<()> {
        let report = self.client.submit(job).await?.report().await?;
        report.warnings.iter().for_each(warn);
        if json {
            return print_json(&report);
        }
        note(format_args!("started; follow it with {}", self.command("wait", &report.job)));
        Ok(Stdout::line(report.job)?)
    }

    /// Shows progress and warnings until the job ends.
    pub async fn follow(&self, job: &JobHandle) -> anyhow::Result<JobReport> {
        let progress = Progress::new(Some(1), "{bar:30} {elapsed:>3}  {wide_msg}");
        let show = |report: &JobReport| {
            progress.set_length((report.maps + report.reduces).max(1).into());
            progress.set_position((report.maps_done + report.reduces_done).into());
            progress.set_message(summary::progress(report));
        };
        self.watch(job, show, |warning| progress.suspend(|| warn(warning))).await
    }

    /// Passes on each report, and each warning once, until the job ends.
    async fn watch(
        &self,
        job: &JobHandle,
        on_report: impl FnMut(&JobReport),
        on_warning: impl FnMut(&str),
    ) -> anyhow::Result<JobReport> {
        follow::watch(job, on_report, on_warning).await.map_err(|error| self.lost(job.id(), error))
    }

    /// Returns once the job has ended, whether by this or by itself.
    pub async fn kill(&self, job: &JobHandle) -> anyhow::Result<JobReport> {
        follow::kill(job).await.map_err(|error| match error {
            KillError::NotTold(error) => self.lost(job.id(), error),
            KillError::Unconfirmed(error) => error.into(),
        })
    }

    /// The error of a request about a job that has started.
    pub fn lost(&self, job: &str, error: chunkmill_mapreduce::Error) -> anyhow::Error {
        match error {
            chunkmill_mapreduce::Error::Cluster(_) => {
                anyhow!("{error}\nThe job may still be running; see {}.", self.command("status", job))
            }
            other => other.into(),
        }
    }

    /// Prints an ended job's report, and fails unless it succeeded.
    pub fn print_end(&self, report: &JobReport, style: OutputStyle) -> anyhow::Result<()> {
        let succeeded = report.state == JobState::Succeeded;
        if style == OutputStyle::Hadoop {
            hadoop_log::ended(report);
        }
        let printed = match style {
            OutputStyle::Json => print_json(report),
            // A failure is best read with nothing around it, unless it points to what was skipped.
            OutputStyle::Summary if succeeded || !report.skipped.is_empty() => {
                Stdout::line(summary::summary(report)).map_err(Into::into)
            }
            _ => Ok(()),
        };
        if !succeeded {
            bail!("{}", self.failure(report));
        }
        printed
    }

    /// Why a job did not succeed, and how to find out more.
    pub fn failure(&self, report: &JobReport) -> String {
        let (job, error) = (&report.job, report.error.as_deref().unwrap_or_default());
        match (report.state, &report.failed_task) {
            (JobState::Killed, _) => format!("{job} was {error}; it wrote nothing"),
            (_, None) => format!("{job} failed: {error}"),
            (_, Some(task)) => format!(
                "{job} failed: {error}\nSee what the task printed with {}, or run it again here with {}.",
                self.command("logs", format_args!("{job} {task}")),
                self.command("replay", job)
            ),
        }
    }
}

pub fn warn(warning: impl Display) {
    note(format_args!("warning: {warning}"));
}
