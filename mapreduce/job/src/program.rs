//! An executable that holds jobs.

use crate::error::into_fault;
use crate::input::Framing;
use crate::protocol::{self, Description, Fault, Format, Product, TASK_FLAG};
use crate::raw::{NewJob, Plan, RawJob};
use crate::task::{self, guarded};
use crate::{Job, typed};

/// The jobs of an executable, by name. `mapreduce run --program EXECUTABLE [JOB]` needs the name only if there are several.
#[derive(Clone, Debug, Default)]
pub struct Program {
    jobs: Vec<(String, NewJob)>,
    /// Jobs that a command of their own configures, and that nobody should be told to run by name.
    unlisted: Vec<String>,
}

/// A job whose options have been accepted.
pub(crate) struct Prepared {
    pub name: String,
    pub job: Box<dyn RawJob>,
    pub plan: Plan,
    pub framing: Framing,
}

impl Program {
    /// A program without jobs.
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

    /// If Chunkmill started this process as a task, carries it out and exits. Otherwise it returns at once.
    ///
    /// A program that also has other work, such as a driver that submits its own jobs, calls this first in `main`.
    pub fn serve_if_task(&self) {
        let mut arguments = std::env::args_os().skip(1);
        if arguments.next().is_some_and(|flag| flag == TASK_FLAG) {
            let served = task::serve(self, &arguments.next().unwrap_or_default());
            std::process::exit(
                served.inspect_err(|error| eprintln!("cannot run as a task: {error}")).map_or(1, |()| 0),
            );
        }
    }

    /// The whole of `main` for a program that only holds jobs. Started by hand, it says how to run them.
    pub fn main(&self) -> ! {
        self.serve_if_task();
        let program = std::env::args_os().next().unwrap_or_default();
        let job = if self.jobs.len() == 1 { "" } else { " JOB" };
        eprintln!("This program holds Chunkmill jobs: {}. To run one:", self.names());
        eprintln!("  mapreduce run --program {}{job} --input PATH --output DIR [--local]", program.display());
        std::process::exit(2);
    }

    #[doc(hidden)]
    #[must_use]
    pub fn raw_job(mut self, name: &str, new: NewJob) -> Self {
        assert!(self.jobs.iter().all(|(other, _)| other != name), "the program already has a job named {name:?}");
        self.jobs.push((name.into(), new));
        self
    }

    #[doc(hidden)]
    #[must_use]
    pub fn unlisted_job(mut self, name: &str, new: NewJob) -> Self {
        self.unlisted.push(name.into());
        self.raw_job(name, new)
    }

    #[doc(hidden)]
    pub fn describe(&self, setup: &protocol::Setup) -> Result<Description, Fault> {
        Ok(self.prepare(setup)?.description())
    }

    /// The answer to a client that asks for a description.
    pub(crate) fn describe_fully(&self, setup: &protocol::Setup) -> Result<Product, Fault> {
        let prepared = self.prepare(setup)?;
        let (description, Plan { input, separate_tables, .. }) = (prepared.description(), prepared.plan);
        Ok(match input.format {
            Some(Format::Csv) => Product::CsvDescription { description, input, separate_tables },
            _ => Product::Description(description),
        })
    }

    #[doc(hidden)]
    pub fn check_reducers(&self, setup: &protocol::Setup, reducers: u32) -> Result<(), Fault> {
        self.prepare(setup)?.check_reducers(reducers)
    }

    pub(crate) fn prepare(&self, setup: &protocol::Setup) -> Result<Prepared, Fault> {
        let (name, new) = match (&setup.job, self.jobs.as_slice()) {
            (None, [only]) => Ok(only),
            (None, _) => Err("the program holds several jobs; name one of".into()),
            (Some(name), jobs) => {
                jobs.iter().find(|job| job.0 == *name).ok_or(format!("unknown job {name:?}; the jobs are"))
            }
        }
        .map_err(|problem| Fault::Usage(format!("{problem}: {}", self.names())))?;
        let mut plan = Plan::new(setup);
        let job = guarded(|| new(setup, &mut plan)).map_err(|error| into_fault(error, Fault::Usage))?;
        Ok(Prepared { name: name.clone(), job, framing: Framing::new(&plan)?, plan })
    }

    fn names(&self) -> String {
        let listed = self.jobs.iter().filter(|(name, _)| !self.unlisted.contains(name));
        listed.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ")
    }
}

impl Prepared {
    fn description(&self) -> Description {
        let plan = &self.plan;
        Description {
            name: self.name.clone(),
            default_reducers: plan.default_reducers,
            ranged: plan.ranged,
            splitting: self.framing.splitting,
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
