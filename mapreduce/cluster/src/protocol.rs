//! MapReduce's three services: jobs for clients, links for workers, and the shuffle between workers.

use std::sync::Arc;
use std::time::Duration;

use chunkmill_common::codec::Format;
use chunkmill_common::identity::Role;
use chunkmill_common::rpc::{Lane, Protocol};
use chunkmill_dfs::protocol::{Call, Cited, Seal};
use chunkmill_dfs::{HoldId, NodeAddress};
use chunkmill_job::Program;
use chunkmill_job::protocol::{Description, Fault};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::hold::Pin;
use crate::ids::{JobId, OutputName, TaskId};
use crate::link::{Brief, Duty};
use crate::portable::Portable;
use crate::report::{AttemptLog, JobReport};
use crate::spec::{JobSpec, Options, Shipment};

/// From a client to the leader.
pub struct Jobs;

impl Protocol for Jobs {
    const FORMAT: Format = Format::protocol("job protocol", *b"CMjb");
    const CALLERS: &'static [Role] = &[Role::Admin, Role::User];
    type Request = Call<Request>;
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
    List,
    Kill {
        job: String,
    },
    Logs {
        job: String,
        task: Option<TaskId>,
        after: Option<Vec<u8>>,
    },
    /// Asks for the duties of a failed or running job's tasks, from this one on. By default it is the failed task.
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
        let spec = JobSpec { description, shipments, options: options.into_inner() };
        spec.check_shipments().map(|()| spec)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response {
    WouldRun,
    Unchanged,
    Report(Portable<JobReport>),
    Reports(Portable<Vec<JobReport>>),
    Logs { logs: Portable<Vec<AttemptLog>>, next: Option<Vec<u8>> },
    Duties(Duties),
    Extents(Vec<Cited>),
}

/// What a replay needs.
#[derive(Debug, Serialize, Deserialize)]
pub struct Duties {
    pub brief: Arc<Brief>,
    /// Never empty.
    pub duties: Vec<(TaskId, Duty)>,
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
