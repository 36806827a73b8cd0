//! `chunkmill weight`, and the tables of users and of waiting jobs.

use chunkmill_common::units::size;
use chunkmill_mapreduce::Client;
use chunkmill_mapreduce_client::ClientExt;
use chunkmill_mapreduce_protocol::scheduler_status::{MAX_WEIGHT, UserShare, WaitingJob};

use crate::cli::{Stdout, table};

#[derive(clap::Args)]
pub struct WeightArgs {
    /// A user or an administrator
    name: String,
    /// From 1, which everybody has at first, to 1000
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_WEIGHT)))]
    weight: u32,
}

impl WeightArgs {
    pub async fn run(self, client: Client) -> anyhow::Result<()> {
        let line = format!("{} has the weight {}", self.name, self.weight);
        client.set_weight(self.name, self.weight).await?;
        Ok(Stdout::line(line)?)
    }
}

pub fn users(users: &[UserShare]) -> Option<String> {
    let percent = |part: f64| format!("{:.0}%", part * 100.0);
    let rows = users.iter().map(|user| {
        let [weight, jobs, slots, gpus] = [user.weight, user.jobs, user.slots, user.gpus].map(|it| it.to_string());
        let (memory, waiting) = (size(user.memory_bytes), user.waiting_tasks.to_string());
        [user.name.clone(), weight, jobs, percent(user.share), percent(user.used), slots, memory, gpus, waiting]
    });
    let heads = ["USER", "WEIGHT", "JOBS", "SHARE", "USED", "SLOTS", "MEMORY", "GPUS", "WAITING TASKS"];
    (!users.is_empty()).then(|| table(b"<>>>>>>>>", [heads.map(String::from)].into_iter().chain(rows)))
}

pub fn waiting_jobs(jobs: &[WaitingJob]) -> Option<String> {
    let rows =
        jobs.iter().map(|it| [it.job.clone(), it.owner.clone(), it.priority.to_string(), it.waiting_for.clone()]);
    let heads = ["JOB", "USER", "PRIORITY", "WAITING FOR"];
    (!jobs.is_empty()).then(|| table(b"<<><", [heads.map(String::from)].into_iter().chain(rows)))
}
