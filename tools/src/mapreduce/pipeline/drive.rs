//! Runs a pipeline's stages as the board allows, and shows what happens.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;

use anyhow::bail;
use chunkmill_mapreduce::{Job, JobHandle, JobReport, JobState};
use chunkmill_mapreduce_client::ClientExt;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::SetOnce;

use super::board::{Board, Outcome, State};
use crate::cli::units::count;
use crate::cli::{Interrupts, Progress, note};
use crate::mapreduce::follow::{self, Runner};
use crate::mapreduce::summary;

struct Driver<'a> {
    runner: &'a Runner,
    dry_run: bool,
    interrupted: SetOnce<()>,
    progress: Progress,
    /// How far each running stage is.
    running: RefCell<BTreeMap<&'a str, String>>,
}

/// Returns whether it was interrupted. The jobs that were running then have been killed.
pub async fn drive(runner: &Runner, jobs: &[(String, Job)], board: &mut Board, dry_run: bool) -> anyhow::Result<bool> {
    let mut interrupts = Interrupts::catch()?;
    let progress = Progress::new(Some(jobs.len() as u64), "{bar:15} {pos}/{len} stages  {wide_msg}");
    let driver = &Driver { runner, dry_run, interrupted: SetOnce::new(), progress, running: RefCell::default() };
    let mut running = FuturesUnordered::new();
    loop {
        while !driver.interrupted.initialized()
            && let Some(stage) = board.start_next()
        {
            let (name, job) = &jobs[stage];
            running.push(async move { (stage, driver.stage(name, job.clone()).await) });
        }
        tokio::select! {
            ended = running.next() => match ended {
                Some((stage, outcome)) => board.finish(stage, outcome),
                None => return Ok(driver.interrupted.initialized()),
            },
            () = interrupts.next() => if driver.interrupted.set(()).is_err() {
                bail!("interrupted twice; jobs may still be running: see \"mapreduce list\"");
            },
        }
    }
}

impl<'a> Driver<'a> {
    async fn stage(&self, name: &'a str, job: Job) -> Outcome {
        let mut outcome = Outcome { name: name.to_owned(), ..Outcome::default() };
        if let Err(error) = self.attempt(name, job, &mut outcome).await {
            self.say(format_args!("error: stage {name}: {error:#}"));
            outcome.state = State::Failed;
            outcome.error.get_or_insert_with(|| format!("{error:#}"));
        }
        self.show(name, None);
        self.progress.inc(1);
        outcome
    }

    async fn attempt(&self, name: &'a str, job: Job, outcome: &mut Outcome) -> anyhow::Result<()> {
        let client = &self.runner.client;
        if self.dry_run {
            match client.would_run(job).await? {
                true => outcome.remark = "would run".to_owned(),
                false => outcome.state = State::Unchanged,
            }
            return Ok(());
        }
        let (Some(job), _) = follow::submit(client.submit_stage(job), self.interrupted.wait()).await? else {
            outcome.state = State::Unchanged;
            return Ok(());
        };
        outcome.job = Some(job.id().to_owned());
        self.say(format_args!("stage {name}: {} started", job.id()));
        let report = self.watch(name, &job).await?;
        outcome.remark = format!("{}, {}", summary::elapsed(report.seconds), summary::tasks(&report));
        if !report.skipped.is_empty() {
            outcome.remark += &format!(", {} skipped", count(report.skipped.len() as u64, "bad input"));
        }
        if report.state != JobState::Succeeded {
            outcome.error.clone_from(&report.error);
            bail!("{}", self.runner.failure(&report));
        }
        outcome.state = State::Succeeded;
        Ok(())
    }

    async fn watch(&self, name: &'a str, job: &JobHandle) -> anyhow::Result<JobReport> {
        let on_report = |report: &JobReport| self.show(name, Some(summary::progress(report)));
        let on_warning = |warning: &str| self.say(format_args!("warning: stage {name}: {warning}"));
        tokio::select! {
            report = self.runner.watch(job, on_report, on_warning) => report,
            () = self.interrupted.wait() => self.runner.kill(job).await,
        }
    }

    fn show(&self, name: &'a str, progress: Option<String>) {
        let mut running = self.running.borrow_mut();
        match progress {
            Some(progress) => running.insert(name, progress),
            None => running.remove(name),
        };
        let parts: Vec<_> = running.iter().map(|(name, progress)| format!("{name}: {progress}")).collect();
        self.progress.set_message(parts.join("; "));
    }

    fn say(&self, message: impl Display) {
        self.progress.suspend(|| note(message));
    }
}
