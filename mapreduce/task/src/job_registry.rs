//! The jobs that one executable holds, and how one of them is chosen and set up.

use std::sync::Arc;

use crate::error::catch_panic;
use crate::formats::{self, InputFormat, ParquetSupport};
use crate::protocol::{Description, Fault, JobConfig, Product, TableSupport, into_fault};
use crate::raw::{JobSetup, NewJob, RawJob};
use crate::typed::{self, Job};

/// The jobs of an executable, by name. `mapreduce run --program EXECUTABLE [JOB]` needs the name only
/// if there are several.
#[derive(Clone, Debug, Default)]
pub struct JobRegistry {
    jobs: Vec<(String, NewJob)>,
    /// Jobs that a command of their own configures, and that nobody should be told to run by name.
    unlisted: Vec<String>,
    parquet: Option<ParquetSupport>,
}

/// A job whose options have been accepted.
pub(crate) struct PreparedJob {
    pub name: String,
    pub job: Box<dyn RawJob>,
    pub plan: JobSetup,
    pub input_format: Arc<dyn InputFormat>,
}

impl JobRegistry {
    /// A registry without jobs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a job.
    ///
    /// # Panics
    /// If the name is taken.
    #[must_use]
    pub fn job<J: Job>(self, name: &str) -> Self {
        self.raw_job(name, typed::new_job::<J>)
    }

    /// Adds a job that drives its own loops.
    ///
    /// # Panics
    /// If the name is taken.
    #[must_use]
    pub fn raw_job(mut self, name: &str, new: NewJob) -> Self {
        assert!(self.jobs.iter().all(|(other, _)| other != name), "the program already has a job named {name:?}");
        self.jobs.push((name.into(), new));
        self
    }

    /// Like [`raw_job`](Self::raw_job), for a job that is left out of [`names`](Self::names).
    #[must_use]
    pub fn unlisted_job(mut self, name: &str, new: NewJob) -> Self {
        self.unlisted.push(name.into());
        self.raw_job(name, new)
    }

    /// Lets all of the jobs read and write Parquet.
    #[must_use]
    pub fn with_parquet(self, parquet: ParquetSupport) -> Self {
        Self { parquet: Some(parquet), ..self }
    }

    /// Checks the options, and says how the job wants to be run.
    pub fn describe(&self, setup: &JobConfig) -> Result<Description, Fault> {
        Ok(self.prepare(setup)?.description())
    }

    /// The answer to a client that asks for a description. It adds what the client needs to find the columns.
    pub fn describe_fully(&self, setup: &JobConfig) -> Result<Product, Fault> {
        let prepared = self.prepare(setup)?;
        let (description, plan) = (prepared.description(), prepared.plan);
        let tables = TableSupport {
            has_parquet: plan.input_choices.parquet.is_some(),
            has_reader: plan.input_choices.custom.is_some(),
            output_format: plan.table_format,
        };
        Ok(Product::FullDescription { description, input: plan.input, separate_tables: plan.separate_tables, tables })
    }

    /// Refuses a number of reduce tasks that the job cannot run with.
    pub fn check_reducers(&self, setup: &JobConfig, reducers: u32) -> Result<(), Fault> {
        self.prepare(setup)?.check_reducers(reducers)
    }

    pub(crate) fn prepare(&self, setup: &JobConfig) -> Result<PreparedJob, Fault> {
        self.prepare_for_run(setup, false)
    }

    pub(crate) fn prepare_for_run(&self, setup: &JobConfig, is_careful: bool) -> Result<PreparedJob, Fault> {
        let (name, new) = match (&setup.job, self.jobs.as_slice()) {
            (None, [only]) => Ok(only),
            (None, _) => Err("the program holds several jobs; name one of".into()),
            (Some(name), jobs) => {
                jobs.iter().find(|job| job.0 == *name).ok_or(format!("unknown job {name:?}; the jobs are"))
            }
        }
        .map_err(|problem| Fault::Usage(format!("{problem}: {}", self.names())))?;
        let mut plan = JobSetup::new(setup);
        (plan.input_choices.parquet, plan.is_careful) = (self.parquet, is_careful);
        let job = catch_panic(|| new(setup, &mut plan)).map_err(|error| into_fault(error, Fault::Usage))?;
        let input_format =
            formats::input_format(&plan.input, &plan.input_choices).map_err(|error| Fault::Usage(error.0))?;
        Ok(PreparedJob { name: name.clone(), job, plan, input_format })
    }

    /// Whether a job can be run without naming it.
    pub fn has_one_job(&self) -> bool {
        self.jobs.len() == 1
    }

    /// The names of the jobs, as a list for a message.
    pub fn names(&self) -> String {
        let listed = self.jobs.iter().filter(|(name, _)| !self.unlisted.contains(name));
        listed.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ")
    }
}

impl PreparedJob {
    fn description(&self) -> Description {
        let plan = &self.plan;
        Description {
            name: self.name.clone(),
            default_reducers: plan.default_reducers,
            ranged: plan.ranged,
            splitting: self.input_format.splitting(),
            gather: plan.gather && plan.input.lines_per_task.is_none(),
            positional: plan.positional,
        }
    }

    pub fn check_reducers(&self, reducers: u32) -> Result<(), Fault> {
        if reducers == 0 && self.plan.requires_reduce {
            return Err(Fault::Usage(format!("the job {} cannot run as maps only; leave out --reducers 0", self.name)));
        }
        Ok(())
    }
}
