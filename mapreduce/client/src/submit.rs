//! Submission: checks what can be checked here, uploads the job's files, and hands it to the master.

use std::path::PathBuf;
use std::time::Duration;

use chunkmill_dfs::{DfsPath, HoldId, Place, WriteOptions};
use chunkmill_mapreduce_protocol::Error;
use chunkmill_mapreduce_protocol::error::JobErrorExt;
use chunkmill_mapreduce_protocol::outside::is_outside;
use chunkmill_mapreduce_protocol::services::{JobRequest, JobResponse, JobSubmission};
use chunkmill_mapreduce_protocol::spec::MapSide;
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use chunkmill_parquet::internal::CONVERT;
use chunkmill_task::protocol::{Description, Format, TASK_FLAG, TableSupport};

use crate::describe::{self, Described};
use crate::packing::{self, Destination, PendingUpload};
use crate::parquet_table::check_table_options;
use crate::{Backend, Client, Job, JobHandle, map_side, unexpected, unshipped};

/// How long one upload may take. It is also how long the uploads of a client that died are kept.
const UPLOAD_TIME: Duration = Duration::from_secs(4 * 3600);

const BUILT_IN_SUPPORT: TableSupport = TableSupport { has_parquet: true, has_reader: false, output_format: None };

impl Client {
    /// Starts a job. An error means that nothing has changed.
    pub async fn submit(&self, job: Job) -> Result<JobHandle, Error> {
        let (base, inputs) = (job.base.clone(), job.options.inputs.clone());
        match self.submit_unless_unchanged(job).await {
            Ok(handle) => handle.ok_or_else(unexpected),
            Err(error) => Err(self.explain_refusal(error, &base, &inputs).await),
        }
    }

    async fn prepare(&self, mut job: Job) -> Result<(JobSubmission, Vec<PendingUpload>), Error> {
        if std::env::args_os().nth(1).is_some_and(|flag| flag == TASK_FLAG) {
            return Err(Error::Usage(
                "a task cannot submit jobs: call Program::serve_if_task first in main".to_owned(),
            ));
        }
        // A listing may take longer than the master has for a submission, so it is made first. The master keeps it.
        for pattern in &job.options.inputs {
            if let Some(outside) = self.outside(pattern) {
                outside.input_files(pattern, true).await?;
            }
        }
        if job.options.needs_stamps() {
            job = self.note_unshipped(job).await;
        }
        let converts = job.program.is_none() && job.options.setup.job.as_deref() == Some(CONVERT);
        let destination = match &self.0 {
            Backend::Cluster(_) if is_outside(&job.options.output) => Destination::Cluster,
            Backend::Cluster(_) => {
                job.options.output = Place::parse(&job.options.output).map_err(refused)?.spelling();
                Destination::Cluster
            }
            Backend::Local(local) => {
                if job.program.is_none() && !local.has_built_ins() {
                    job.program = Some(find_built_ins()?);
                }
                Destination::Local { digests: job.options.needs_stamps() }
            }
        };
        let prepared = chunkmill_common::task::blocking(move || {
            let (shipped_files, uploads) = packing::pack(&job, destination)?;
            let described = describe_program(&mut job)?;
            Ok::<_, Error>((job, shipped_files, uploads, described))
        });
        let (job, shipped_files, uploads, described) = prepared.await?;
        let (job, description) = self.resolve_input(job, described, converts).await?;
        let session = self.1.as_ref().map(|outside| outside.session.clone());
        Ok((JobSubmission { options: JsonEncoded::new(job.options), shipped_files, description, session }, uploads))
    }

    /// Settles the input's format and columns, which all tasks must agree on.
    async fn resolve_input(
        &self,
        mut job: Job,
        mut described: Option<Described>,
        converts: bool,
    ) -> Result<(Job, Option<Description>), Error> {
        let details = |job: &Job, described: &Option<Described>| match described {
            None => Some((job.options.setup.input.clone(), BUILT_IN_SUPPORT)),
            Some(described) => described.details.clone(),
        };
        let takes_parquet = details(&job, &described).is_some_and(|(input, support)| {
            support.has_parquet
                && !support.has_reader
                && matches!(input.format, None | Some(Format::Text | Format::Jsonl))
        });
        let reads_records = job.options.each_file.is_none();
        if reads_records
            && takes_parquet
            && let Some(input) = self.recognise_input(&job.base, &job.options, converts).await?
        {
            job.options.setup.input = input;
            (described, job) =
                chunkmill_common::task::blocking(move || describe_program(&mut job).map(|it| (it, job))).await?;
        }
        let (input, support) = details(&job, &described).unzip();
        let input = input.unwrap_or_default();
        check_table_options(&job.options, input.format, support, converts)?;
        if input.format == Some(Format::Parquet) {
            job.options.table.input = self.find_parquet_table(&job.base, &job.options).await?;
        }
        self.resolve_csv_columns(&job.base, &mut job.options, input).await?;
        let format = job.options.table.output_format.or(support.and_then(|support| support.output_format));
        job.options.existing_table = self.find_existing_table(&job.base, &job.options, format, converts).await?;
        Ok((job, described.map(|described| described.description)))
    }

    async fn note_unshipped(&self, mut job: Job) -> Job {
        let backend = self.0.clone();
        chunkmill_common::task::blocking(move || {
            let find = |job: &Job| match &backend {
                Backend::Cluster(_) => unshipped::find(job, None),
                Backend::Local(local) => unshipped::find(job, Some(&|path, metadata| local.stamp(path, metadata))),
            };
            job.options.unshipped = find(&job);
            if let Some(side) = job.options.map_side.take() {
                let (maps, reducer_files) = map_side::without_reducer(&job);
                job.options.map_side = Some(MapSide { reducer_files, unshipped: find(&maps), ..side });
            }
            job
        })
        .await
    }

    /// As [`Self::submit`], with `None` for a pipeline stage that need not run.
    pub(crate) async fn submit_unless_unchanged(&self, mut job: Job) -> Result<Option<JobHandle>, Error> {
        let (base, client) = (job.base.clone(), self.for_job(&mut job)?);
        let (submission, files) = client.prepare(job).await?;
        let access = submission.session.as_ref().map(|session| session.access.clone());
        let response = match &self.0 {
            Backend::Local(local) => local.submit(base, submission, client.1.and_then(|it| it.local_session())).await?,
            Backend::Cluster(_) if files.is_empty() => {
                self.call(JobRequest::Submit { submission, uploads: None }).await?
            }
            Backend::Cluster(dfs) => match self.call(JobRequest::Check(submission.clone())).await? {
                JobResponse::WouldRun => {
                    let hold = dfs.create_hold(UPLOAD_TIME).await?;
                    let submit = async {
                        upload(dfs, hold, files).await?;
                        self.call(JobRequest::Submit { submission, uploads: Some(hold) }).await
                    };
                    let response = submit.await;
                    if response.is_err() {
                        let _expires_anyway = tokio::time::timeout(Duration::from_secs(2), dfs.drop_hold(hold)).await;
                    }
                    response?
                }
                other => other,
            },
        };
        match response {
            JobResponse::Report(report) => Ok(Some(self.job(&report.job).with_access(access))),
            JobResponse::Unchanged => Ok(None),
            _ => Err(unexpected()),
        }
    }

    /// Makes all the checks of [`Self::submit_unless_unchanged`], and starts nothing.
    pub(crate) async fn dry_run(&self, mut job: Job) -> Result<bool, Error> {
        let (base, client) = (job.base.clone(), self.for_job(&mut job)?);
        let (submission, _) = client.prepare(job).await?;
        match &self.0 {
            Backend::Local(local) => {
                local.would_run(base, submission, client.1.and_then(|it| it.local_session())).await
            }
            Backend::Cluster(_) => Ok(matches!(self.call(JobRequest::Check(submission)).await?, JobResponse::WouldRun)),
        }
    }
}

/// `None` for a built-in job. It blocks.
fn describe_program(job: &mut Job) -> Result<Option<Described>, Error> {
    if let Some(registry) = job.registry {
        return describe::describe_here(&registry(), &job.options).map(Some);
    }
    let Some(path) = job.program.as_ref().map(|program| job.base.join(program)) else { return Ok(None) };
    let program = std::path::absolute(&path).map_err(Error::local("find", &path))?;
    describe::describe(&program, &mut job.options).map(Some)
}

fn refused(error: impl ToString) -> Error {
    Error::Refused(error.to_string())
}

async fn upload(dfs: &chunkmill_dfs::Client, hold: HoldId, files: Vec<PendingUpload>) -> Result<(), Error> {
    for (index, PendingUpload { digest, name, file }) in files.into_iter().enumerate() {
        let cannot = |cause: &dyn std::fmt::Display| Error::Cluster(format!("cannot ship {name}: {cause}"));
        if index > 0 {
            dfs.renew_hold(hold, UPLOAD_TIME).await?;
        }
        let target = Place::in_hold(hold, DfsPath::root().join(&digest).map_err(refused)?);
        let mut writer = dfs.create(target, WriteOptions::default()).await.map_err(|error| cannot(&error))?;
        let read = writer.write_from(file, drop).await.map_err(|error| cannot(&error))?;
        read.map_err(Error::local("read", name.as_ref()))?;
        writer.finish().await.map_err(|error| cannot(&error))?;
    }
    Ok(())
}

fn find_built_ins() -> Result<PathBuf, Error> {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&folders).map(|folder| folder.join("mapreduce")).find(|path| path.is_file());
    found.ok_or_else(|| {
        Error::Refused("a built-in job needs the program \"mapreduce\" on the PATH; install it".to_owned())
    })
}
