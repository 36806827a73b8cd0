//! `list`, `status`, `wait` and `kill`.

use anyhow::ensure;
use chunkmill_mapreduce::{JobReport, JobState};

use super::runner::{self, Runner};
use super::summary;
use crate::cli::{ClusterOption, Stdout, note, print_json, printable, table};

/// List the running jobs and the latest finished ones
#[derive(clap::Args)]
pub struct ListArgs {
    /// List the jobs that you ran with --local
    #[arg(long)]
    local: bool,
    /// Print their reports as JSON
    #[arg(long)]
    json: bool,
}

impl ListArgs {
    pub async fn run(self, cluster: &ClusterOption) -> anyhow::Result<()> {
        let reports = Runner::new(cluster, self.local)?.client.list().await?;
        if self.json {
            return print_json(&reports);
        }
        if reports.is_empty() {
            note("there are no jobs yet; start one with \"mapreduce run\"");
            return Ok(());
        }
        let header = ["JOB", "NAME", "STATE", "SUBMITTED", "TIME", "MAPS", "REDUCES", "OUTPUT"].map(String::from);
        let row = |report: JobReport| {
            let maps = format!("{}/{}", report.maps_done, report.maps);
            let reduces = format!("{}/{}", report.reduces_done, report.reduces);
            let (state, time) = (report.state.to_string(), summary::elapsed(report.seconds));
            let (name, output) = (summary::name(&report), printable(&report.output, usize::MAX));
            [report.job, name, state, report.submitted, time, maps, reduces, output]
        };
        Ok(Stdout::line(table(b"<<<<>>><", [header].into_iter().chain(reports.into_iter().map(row))))?)
    }
}

#[derive(clap::Args)]
pub struct OneJobArgs {
    /// The job's id, or its number alone
    job: String,
    /// Print the job's report as JSON
    #[arg(long)]
    json: bool,
}

impl OneJobArgs {
    pub async fn status(self, cluster: &ClusterOption) -> anyhow::Result<()> {
        let (runner, job) = Runner::of_job(cluster, &self.job)?;
        let report = job.report().await?;
        if self.json {
            return print_json(&report);
        }
        report.warnings.iter().for_each(runner::warn);
        Stdout::line(summary::summary(&report))?;
        if report.error.is_some() {
            Stdout::line(runner.failure(&report))?;
        }
        Ok(())
    }

    pub async fn wait(self, cluster: &ClusterOption) -> anyhow::Result<()> {
        let (runner, job) = Runner::of_job(cluster, &self.job)?;
        runner.print_end(&runner.follow(&job).await?, self.json.into())
    }

    pub async fn kill(self, cluster: &ClusterOption) -> anyhow::Result<()> {
        let (runner, job) = Runner::of_job(cluster, &self.job)?;
        let report = runner.kill(&job).await?;
        if self.json {
            print_json(&report)?;
        }
        let JobReport { job, state, .. } = report;
        ensure!(state == JobState::Killed, "cannot kill {job}: it has already {state}");
        note(format_args!("{job} is killed"));
        Ok(())
    }
}
