//! `mapreduce streaming`: hands a job in Hadoop Streaming's terms to the job client.

use std::{env, io};

use anyhow::anyhow;
use chunkmill_mapreduce::{Error, Job};
use chunkmill_mapreduce_client::JobExt;
use chunkmill_streaming::STREAMING_JOB;
use chunkmill_streaming::hadoop::{Request, Shipped, Store, Submission, is_s3};

use super::runner::{OutputStyle, Runner};
use crate::cli::{ClusterOption, Stdout, Stop, note};

/// Run a job with Hadoop Streaming's own arguments
#[derive(clap::Args)]
#[command(after_help = FLAGS)]
pub struct StreamingArgs {
    /// Run over local paths on all cores of this machine, with no cluster
    #[arg(long)]
    local: bool,
    /// Print the job's report as JSON
    #[arg(long)]
    json: bool,
    /// Print no summary
    #[arg(long, conflicts_with = "json")]
    quiet: bool,
    /// What follows "hadoop jar hadoop-streaming.jar"
    #[arg(value_name = "ARGS", trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<String>,
    #[arg(skip)]
    hadoop_log: bool,
}

const FLAGS: &str = "\
Hadoop Streaming's arguments:
  -input PATH...           Files, folders or patterns; may repeat
  -output DIR              A folder that does not exist yet
  -mapper CMD              A command, run without a shell
  -combiner CMD
  -reducer CMD             A command, NONE or aggregate
  -numReduceTasks N        1 by default; 0 runs maps only
  -D NAME=VALUE            A setting; -conf FILE.xml reads many
  -cmdenv NAME=VALUE       A variable for the commands
  -files PATH[#NAME],...   Files for each task's folder; -archives unpacks them
  -partitioner CLASS       HashPartitioner or KeyFieldBasedPartitioner
  -inputformat CLASS       TextInputFormat, KeyValueTextInputFormat or NLineInputFormat
  -outputformat CLASS      TextOutputFormat or NullOutputFormat
  -lazyOutput              Leave out empty parts
  -background              Leave the job running on the cluster

Example:
  mapreduce streaming -files map.py -input /logs -output /tally -mapper 'python3 map.py' -reducer aggregate";

impl StreamingArgs {
    pub fn as_hadoop(words: &[&str]) -> Self {
        let words = words.iter().map(ToString::to_string).collect();
        Self { local: false, json: false, quiet: false, words, hadoop_log: true }
    }

    pub async fn run(self, cluster: &ClusterOption) -> anyhow::Result<()> {
        // Scripts that drive Hadoop look for this last line.
        self.submit(cluster).await.map_err(|error| match is_job_failure(&error) {
            true => anyhow!("{error:#}\nStreaming Command Failed!"),
            false => error,
        })
    }

    async fn submit(mut self, cluster: &ClusterOption) -> anyhow::Result<()> {
        let mut take = |flag: &str| self.words.extract_if(.., |word| word == flag).count() > 0;
        let (local, json) = (take("--local") || self.local, take("--json") || self.json);
        let submission = match Request::parse(&self.words, local).map_err(|error| Stop::Usage(error.to_string()))? {
            Request::Help => return Ok(Stdout::line(FLAGS)?),
            Request::Run(submission) => *submission,
        };
        submission.note.iter().for_each(|text| note(format_args!("note: {text}")));
        let runner = Runner::new(cluster, submission.store == Store::Local)?;
        if submission.background {
            return runner.detach(to_job(submission), json).await;
        }
        let style = match self {
            Self { quiet: true, .. } => OutputStyle::Quiet,
            Self { hadoop_log: true, .. } if !json => OutputStyle::Hadoop,
            _ => json.into(),
        };
        runner.run(to_job(submission), style).await
    }
}

/// Wrong usage and a failure to print are not failures of the job. They have exit statuses of their own.
fn is_job_failure(error: &anyhow::Error) -> bool {
    !matches!(error.downcast_ref(), Some(Error::Usage(_))) && !error.is::<Stop>() && !error.is::<io::Error>()
}

fn to_job(submission: Submission) -> Job {
    let source = |Shipped { store, path, .. }: &Shipped| match store {
        Store::Local => path.clone(),
        Store::Dfs => format!("dfs:{}", in_dfs(path)),
    };
    let mut job = Job::built_in(STREAMING_JOB);
    job = submission.files.iter().fold(job, |job, file| job.file_as(source(file), &file.name));
    job = submission.archives.iter().fold(job, |job, archive| job.archive(source(archive), &archive.name));

    let options = job.options_mut();
    options.setup = submission.setup;
    options.name = submission.name;
    options.inputs = submission.inputs.iter().map(|path| resolve(submission.store, path)).collect();
    options.flat_inputs = !submission.recursive;
    options.repeat_inputs = true;
    options.split_bytes = submission.split_bytes;
    options.output = resolve(submission.store, &submission.output);
    options.reducers = Some(submission.reducers);
    options.replicas = submission.replicas;
    options.task_timeout = submission.task_timeout;
    options.max_attempts = submission.max_attempts;
    options.no_backup_tasks = !submission.backup_tasks;
    job
}

fn resolve(store: Store, path: &str) -> String {
    if store == Store::Dfs && !is_s3(path) { in_dfs(path) } else { path.to_owned() }
}

/// As in HDFS, a relative path starts at the user's home. With no user it stays, and the DFS refuses it.
pub fn in_dfs(path: &str) -> String {
    let user = ["HADOOP_USER_NAME", "USER", "LOGNAME"].iter().flat_map(env::var).find(|name| !name.is_empty());
    match user.or_else(|| uzers::get_current_username()?.into_string().ok()) {
        Some(user) if !path.starts_with('/') => {
            format!("/user/{user}/{}", path.trim_start_matches("./"))
        }
        _ => path.to_owned(),
    }
}
