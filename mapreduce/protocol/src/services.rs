//! MapReduce's three services: jobs for clients, links for workers, and the shuffle between workers.

use std::sync::Arc;
use std::time::Duration;

use chunkmill_common::codec::Format;
use chunkmill_common::identity::Role;
use chunkmill_common::rpc::{Lane, Protocol};
use chunkmill_dfs::{HoldId, NodeAddress};
use chunkmill_dfs_protocol::{ClaimedExtent, ClientCall};
use chunkmill_dfs_state::Mac;
use chunkmill_mapreduce_state::hold::Pin;
use chunkmill_mapreduce_state::ids::{JobId, MapOutputId, TaskId};
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use chunkmill_task::job_registry::JobRegistry;
use chunkmill_task::protocol::{Description, Fault, Segment};
use serde::{Deserialize, Serialize};

use crate::error::{JobServiceError, SpecError};
use crate::link::{InputPiece, JobDescription, TaskInput};
use crate::outside::{Access, Session};
use crate::report::{AttemptLog, JobReport, JobReportExt};
use crate::scheduler_status::SchedulerStatus;
use crate::spec::{JobSpec, ShippedFile, SubmitOptions};

const REPORTS_PER_PAGE: usize = 100;

/// From a client to the leader.
pub struct JobService;

impl Protocol for JobService {
    const FORMAT: Format = Format::protocol("job protocol", *b"CMjb");
    const CALLERS: &'static [Role] = &[Role::Admin, Role::User];
    type Request = ClientCall<JobRequest>;
    type Response = Result<JobResponse, JobServiceError>;
}

/// What a client asks of the leader.
#[derive(Debug, Serialize, Deserialize)]
pub enum JobRequest {
    /// Answers as `Submit` would, but starts nothing and needs no uploads.
    Check(JobSubmission),
    Submit {
        submission: JobSubmission,
        uploads: Option<HoldId>,
    },
    /// Answers once the job has ended, or after `wait`.
    Report {
        job: String,
        wait: Duration,
    },
    /// A page of the jobs, oldest first.
    List {
        after: Option<JobId>,
    },
    Kill {
        job: String,
    },
    Logs {
        job: String,
        task: Option<TaskId>,
        after: Option<Vec<u8>>,
    },
    /// Asks for the inputs of a job's tasks, starting at `from`. The default is the task that failed.
    ReplayTasks {
        job: String,
        from: Option<TaskId>,
        most: u32,
    },
    /// Asks where the bytes of one of a job's files are now, for a replay.
    Extents {
        job: String,
        pin: Pin,
    },
    /// Gives a job its S3 credentials again, if it uses this endpoint.
    GiveCredentials {
        job: String,
        access: Access,
    },
    /// Changes the list of what users may reach outside the cluster, and asks for that list.
    Allow {
        added: Vec<String>,
        removed: Vec<String>,
    },
    SchedulerStatus,
    /// Sets a member's weight in the sharing of the cluster.
    SetWeight {
        member: String,
        weight: u32,
    },
}

impl JobRequest {
    pub const LONGEST_WAIT: Duration = Duration::from_secs(10);
}

/// A job as a client sends it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobSubmission {
    pub options: JsonEncoded<SubmitOptions>,
    pub shipped_files: Vec<ShippedFile>,
    /// Absent for a built-in job, which the master knows.
    pub description: Option<Description>,
    /// Present for a job with input or output outside the cluster.
    pub session: Option<Session>,
}

impl JobSubmission {
    /// Makes the checks that need no files, and describes a built-in job.
    pub fn complete(self, built_ins: fn() -> JobRegistry) -> Result<JobSpec, SpecError> {
        let Self { options, shipped_files, description, session } = self;
        options.check_limits()?;
        let describe = || {
            let program = built_ins();
            options.reducers.map_or(Ok(()), |reducers| program.check_reducers(&options.setup, reducers))?;
            program.describe(&options.setup).map(|described| {
                // A built-in job uses a map's position only to choose its reducer.
                let has_reducers = options.reducers.or(described.default_reducers) != Some(0);
                Description { positional: described.positional && has_reducers, ..described }
            })
        };
        let description = description.map_or_else(describe, Ok).map_err(|fault| match fault {
            Fault::Usage(message) => SpecError::RejectedByJob(message),
            fault => SpecError::SetupFailed(format!("{fault:?}")),
        })?;
        crate::limits::check_description(&description)?;
        let options = SubmitOptions { outside: session.map(|session| session.access.options), ..options.into_inner() };
        options.check_outside_paths()?;
        let spec = JobSpec { description, shipped_files, options };
        spec.check_shipped_files().map(|()| spec)
    }
}

/// The leader's answer to a [`JobRequest`].
#[derive(Debug, Serialize, Deserialize)]
pub enum JobResponse {
    WouldRun,
    Unchanged,
    Report(JsonEncoded<JobReport>),
    Reports { reports: JsonEncoded<Vec<JobReport>>, next: Option<JobId> },
    Logs { logs: JsonEncoded<Vec<AttemptLog>>, next: Option<Vec<u8>> },
    ReplayTasks(ReplayTasks),
    Extents(Vec<ClaimedExtent>),
    Allowed(Vec<String>),
    SchedulerStatus(SchedulerStatus),
    WeightSet,
}

impl JobResponse {
    /// One page of abridged reports. A page fits into a message however long the jobs' names and errors are.
    pub fn page_of_reports(mut jobs: impl Iterator<Item = (JobId, JobReport)>) -> Self {
        let (ids, reports): (Vec<_>, _) =
            jobs.by_ref().take(REPORTS_PER_PAGE).map(|(id, report)| (id, report.abridged())).unzip();
        Self::Reports { reports: JsonEncoded::new(reports), next: jobs.next().and(ids.last().copied()) }
    }
}

/// What a replay needs.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReplayTasks {
    pub description: Arc<JobDescription>,
    /// Never empty.
    pub tasks: Vec<(TaskId, TaskInput)>,
}

impl ReplayTasks {
    /// What is shipped, and what the tasks read.
    pub fn files(&self) -> impl Iterator<Item = &InputPiece> {
        self.description.shipped.iter().chain(self.tasks.iter().flat_map(|(_, task_input)| task_input.inputs()))
    }
}

/// Opens a worker's link to the leader. The worker then sends a `WorkerRegistration` and `WorkerUpdate`s, and the
/// leader sends `WorkerCommand`s.
pub struct WorkerService;

impl Protocol for WorkerService {
    const FORMAT: Format = Format::protocol("worker protocol", *b"CMwk");
    const CALLERS: &'static [Role] = &[Role::Node];
    type Request = NodeAddress;
    type Response = ();
}

/// From a worker to another. The answer is the [`FoundSegments`], and then their bytes in blocks, each after a
/// [`BlockHeader`].
pub struct ShuffleService;

impl Protocol for ShuffleService {
    const FORMAT: Format = Format::protocol("shuffle protocol", *b"CMsh");
    const CALLERS: &'static [Role] = &[Role::Node];
    const LANE: Lane = Lane::Bulk;
    type Request = FetchRequest;
    type Response = ();
}

/// Asks a worker for one partition of some of its map outputs.
#[derive(Debug, Serialize, Deserialize)]
pub struct FetchRequest {
    pub job: JobId,
    pub partition: u32,
    pub names: Vec<MapOutputId>,
    /// As far as the reducer knows. The worker then merges the outputs that it has left.
    pub maps_have_ended: bool,
    /// The job's [`JobDescription::shuffle_ticket`].
    pub ticket: Mac,
}

/// The segments in the order in which they are sent, each with its position among the request's names.
pub type FoundSegments = Vec<(u32, Segment)>;

#[derive(Debug, Serialize, Deserialize)]
pub struct BlockHeader {
    pub bytes: u32,
    /// If it is less than `bytes`, the block is compressed with LZ4.
    pub sent_bytes: u32,
}

/// The format of the payload that a worker puts on its node's heartbeats: a `Vec<AttemptProgress>`.
pub const PROGRESS: Format = Format::protocol("task progress", *b"CMpg");

#[cfg(test)]
mod tests {
    use chunkmill_common::codec;
    use chunkmill_common::rpc::MAX_FRAME_BYTES;
    use chunkmill_task::protocol::Splitting;

    use super::*;

    #[test]
    fn the_master_checks_lengths_whatever_the_client_did() {
        let refusal = |given: usize, own: usize| {
            let (inputs, output) = (vec!["/in".to_owned()], "/out".to_owned());
            let options = JsonEncoded::new(SubmitOptions {
                name: Some("n".repeat(given)),
                inputs,
                output,
                ..SubmitOptions::default()
            });
            let description = Some(Description {
                name: "n".repeat(own),
                default_reducers: None,
                ranged: false,
                splitting: Splitting::Anywhere,
                gather: true,
                positional: false,
            });
            JobSubmission { options, shipped_files: Vec::new(), description, session: None }
                .complete(JobRegistry::new)
                .err()
        };
        assert!(refusal(1024, 1024).is_none());
        assert!(matches!(
            [refusal(1025, 1), refusal(1, 1025)],
            [Some(SpecError::TooLong(_)), Some(SpecError::TooLong(_))]
        ));
    }

    /// JSON takes six bytes for each of these characters.
    #[test]
    fn a_page_of_the_longest_reports_fits_into_a_message_and_says_where_to_go_on() {
        let text = |bytes| "\u{1}".repeat(bytes);
        let (name, output, error, warnings) = (text(70_000), text(4096), Some(text(9 << 10)), vec![text(4200); 2]);
        let report = JobReport { name, output, error, warnings, ..JobReport::default() };
        let page = |jobs: u64| {
            JobResponse::page_of_reports((1..=jobs).map(|number| (JobId { number, era: 0 }, report.clone())))
        };
        let first = page(1000);
        assert!(codec::encode(&first).len() < MAX_FRAME_BYTES);
        assert!(matches!(first, JobResponse::Reports { next: Some(JobId { number: 100, .. }), .. }));
        assert!(matches!(page(100), JobResponse::Reports { next: None, .. }));
    }
}
