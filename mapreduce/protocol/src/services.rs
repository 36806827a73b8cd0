//! MapReduce's three services: jobs for clients, links for workers, and the shuffle between workers.

use std::sync::Arc;
use std::time::Duration;

use chunkmill_common::codec::Format;
use chunkmill_common::identity::Role;
use chunkmill_common::rpc::{Lane, Protocol};
use chunkmill_dfs::{HoldId, NodeAddress};
use chunkmill_dfs_protocol::{ClaimedExtent, ClientCall};
use chunkmill_dfs_state::Seal;
use chunkmill_job::Program;
use chunkmill_job::protocol::{Description, Fault};
use chunkmill_mapreduce_state::hold::Pin;
use chunkmill_mapreduce_state::ids::{JobId, OutputName, TaskId};
use chunkmill_mapreduce_state::portable::Portable;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::link::{Brief, Duty, InputPiece};
use crate::report::{AttemptLog, JobReport};
use crate::spec::{JobSpec, Options, Shipment};

const REPORTS_PER_PAGE: usize = 100;

/// From a client to the leader.
pub struct Jobs;

impl Protocol for Jobs {
    const FORMAT: Format = Format::protocol("job protocol", *b"CMjb");
    const CALLERS: &'static [Role] = &[Role::Admin, Role::User];
    type Request = ClientCall<Request>;
    type Response = Result<Response, Error>;
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answers as `Submit` would, but starts nothing and needs no uploads.
    Check(Submission),
    Submit {
        submission: Submission,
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
    /// Asks for the duties of a job's tasks, from this one on. By default it is the failed task.
    Duties {
        job: String,
        from: Option<TaskId>,
        most: u32,
    },
    /// Asks where the bytes of one of such a job's files lie now.
    Extents {
        job: String,
        pin: Pin,
    },
}

impl Request {
    pub const LONGEST_WAIT: Duration = Duration::from_secs(10);
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submission {
    pub options: Portable<Options>,
    pub shipments: Vec<Shipment>,
    /// Absent for a built-in job, which the master knows.
    pub description: Option<Description>,
}

impl Submission {
    /// Makes the checks that need no files, and describes a built-in job.
    pub fn complete(self, built_ins: fn() -> Program) -> Result<JobSpec, Error> {
        let Self { options, shipments, description } = self;
        options.check_limits()?;
        let describe = || {
            let program = built_ins();
            options.reducers.map_or(Ok(()), |reducers| program.check_reducers(&options.setup, reducers))?;
            program.describe(&options.setup)
        };
        let description = description.map_or_else(describe, Ok).map_err(|fault| match fault {
            Fault::Usage(message) => Error::Usage(message),
            fault => Error::Refused(format!("cannot set the job up: {fault:?}")),
        })?;
        crate::limits::check_description(&description)?;
        let spec = JobSpec { description, shipments, options: options.into_inner() };
        spec.check_shipments().map(|()| spec)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response {
    WouldRun,
    Unchanged,
    Report(Portable<JobReport>),
    Reports { reports: Portable<Vec<JobReport>>, next: Option<JobId> },
    Logs { logs: Portable<Vec<AttemptLog>>, next: Option<Vec<u8>> },
    Duties(Duties),
    Extents(Vec<ClaimedExtent>),
}

impl Response {
    /// The first of these, in brief. However long their names and errors are, so many fit into a message.
    pub fn page_of_reports(mut jobs: impl Iterator<Item = (JobId, JobReport)>) -> Self {
        let (ids, reports): (Vec<_>, _) =
            jobs.by_ref().take(REPORTS_PER_PAGE).map(|(id, report)| (id, report.in_brief())).unzip();
        Self::Reports { reports: Portable::new(reports), next: jobs.next().and(ids.last().copied()) }
    }
}

/// What a replay needs.
#[derive(Debug, Serialize, Deserialize)]
pub struct Duties {
    pub brief: Arc<Brief>,
    /// Never empty.
    pub duties: Vec<(TaskId, Duty)>,
}

impl Duties {
    /// What is shipped, and what the tasks read.
    pub fn files(&self) -> impl Iterator<Item = &InputPiece> {
        self.brief.shipped.iter().chain(self.duties.iter().flat_map(|(_, duty)| duty.inputs()))
    }
}

/// From a worker to the leader. The worker then sends a `Hello` and `Notice`s, and the leader `Order`s.
pub struct Links;

impl Protocol for Links {
    const FORMAT: Format = Format::protocol("worker protocol", *b"CMwk");
    const CALLERS: &'static [Role] = &[Role::Node];
    type Request = NodeAddress;
    type Response = ();
}

/// From a worker to another. The answer is a `Vec<Option<Segment>>`, one for each name, and then their bytes.
pub struct Shuffle;

impl Protocol for Shuffle {
    const FORMAT: Format = Format::protocol("shuffle protocol", *b"CMsh");
    const CALLERS: &'static [Role] = &[Role::Node];
    const LANE: Lane = Lane::Bulk;
    type Request = Fetch;
    type Response = ();
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Fetch {
    pub job: JobId,
    pub partition: u32,
    pub names: Vec<OutputName>,
    /// From the job's brief.
    pub ticket: Seal,
}

/// The format of the payload that a worker puts on its node's heartbeats: a `Vec<Progress>`.
pub const PROGRESS: Format = Format::protocol("task progress", *b"CMpg");

#[cfg(test)]
mod tests {
    use chunkmill_common::codec;
    use chunkmill_common::rpc::MAX_FRAME_BYTES;
    use chunkmill_job::protocol::Splitting;

    use super::*;

    #[test]
    fn the_master_checks_lengths_whatever_the_client_did() {
        let refusal = |given: usize, own: usize| {
            let (inputs, output) = (vec!["/in".to_owned()], "/out".to_owned());
            let options =
                Portable::new(Options { name: Some("n".repeat(given)), inputs, output, ..Options::default() });
            let description = Some(Description {
                name: "n".repeat(own),
                default_reducers: None,
                ranged: false,
                splitting: Splitting::Anywhere,
                gather: true,
                positional: false,
            });
            Submission { options, shipments: Vec::new(), description }.complete(Program::new).err()
        };
        assert!(refusal(1024, 1024).is_none());
        assert!(matches!([refusal(1025, 1), refusal(1, 1025)], [Some(Error::Usage(_)), Some(Error::Usage(_))]));
    }

    /// JSON takes six bytes for each of these characters.
    #[test]
    fn a_page_of_the_longest_reports_fits_into_a_message_and_says_where_to_go_on() {
        let text = |bytes| "\u{1}".repeat(bytes);
        let (name, output, error, warnings) = (text(70_000), text(4096), Some(text(9 << 10)), vec![text(4200); 2]);
        let report = JobReport { name, output, error, warnings, ..JobReport::default() };
        let page =
            |jobs: u64| Response::page_of_reports((1..=jobs).map(|number| (JobId { number, era: 0 }, report.clone())));
        let first = page(1000);
        assert!(codec::encode(&first).len() < MAX_FRAME_BYTES);
        assert!(matches!(first, Response::Reports { next: Some(JobId { number: 100, .. }), .. }));
        assert!(matches!(page(100), Response::Reports { next: None, .. }));
    }
}
