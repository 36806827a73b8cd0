//! Asks a user's executable how its job wants to be run, which also shows that it is a job at all.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chunkmill_mapreduce_protocol::Error;
use chunkmill_mapreduce_protocol::error::JobErrorExt;
use chunkmill_mapreduce_protocol::spec::SubmitOptions;
use chunkmill_mapreduce_worker::process::{self, Console, OutputTail, ProcessEvent, TaskLaunch, TaskProcess};
use chunkmill_task::job_registry::JobRegistry;
use chunkmill_task::protocol::{
    Assignment, ChannelError, Description, Fault, Format, InputOptions, Outcome, Product, TableSupport, TaskRequest,
};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);
const STDERR_BYTES: usize = 1000;

/// What a program says of its job.
pub struct Described {
    pub description: Description,
    /// The input options with those that the job's code has set, and what it can do with tables. A program of release
    /// 0.1 says neither.
    pub details: Option<(InputOptions, TableSupport)>,
}

/// Runs `program`, an absolute path, to get its description. It blocks. It adds the CSV options that the job's code has
/// set to `options`.
pub fn describe(program: &Path, options: &mut SubmitOptions) -> Result<Described, Error> {
    let refuse = |why: String| Error::Refused(format!("cannot run {}: {why}", program.display()));
    let folder = tempfile::tempdir().map_err(Error::local("make a folder in", &std::env::temp_dir()))?;
    let path = std::env::var_os("PATH").map(|path| ("PATH".into(), path));
    let env = path.into_iter().chain(options.env.iter().map(|(key, value)| (key.into(), value.into()))).collect();
    let (path, console) = (folder.path().to_owned(), Console::Captured);
    let launch = TaskLaunch {
        program: program.to_owned(),
        folder: path,
        env,
        console,
        confinement: None,
        limits: Default::default(),
    };
    let log = Arc::new(OutputTail::default());
    let mut process =
        TaskProcess::spawn(&launch, log.clone()).map_err(|error| refuse(process::explain_spawn(&error, program)))?;
    let with_stderr = |why: String, process: &mut TaskProcess| {
        process.kill();
        match log.tail(STDERR_BYTES).trim() {
            "" => refuse(why),
            printed => refuse(format!("{why}\nIt printed: {printed}")),
        }
    };
    if let Err(error) = await_message(&mut process).and_then(|()| process.channel.expect_greeting()) {
        return Err(with_stderr(process::explain_greeting(&error), &mut process));
    }
    let asked = process.channel.send(&Assignment::Describe(options.setup.clone()), None);
    match asked.and_then(|()| await_message(&mut process)).and_then(|()| process.channel.receive()) {
        Ok((TaskRequest::Finish(Ok(Outcome { product: Product::Description(description), .. })), _)) => {
            Ok(Described { description, details: None })
        }
        Ok((
            TaskRequest::Finish(Ok(Outcome {
                product: Product::FullDescription { description, input, separate_tables, tables },
                ..
            })),
            _,
        )) => {
            options.csv.separate_tables |= separate_tables && input.format == Some(Format::Csv);
            Ok(Described { description, details: Some((input, tables)) })
        }
        Ok((TaskRequest::Finish(Err(Fault::Usage(message))), _)) => Err(Error::Usage(message)),
        _ if options.setup.input.format == Some(Format::Parquet) => {
            let why = "its job died or hung in Job::new, or was built before Chunkmill 0.2, which added Parquet";
            Err(with_stderr(why.to_owned(), &mut process))
        }
        _ => Err(with_stderr("its job died or hung in Job::new".to_owned(), &mut process)),
    }
}

/// As [`describe`], for a program whose jobs this process has too.
pub fn describe_here(registry: &JobRegistry, options: &SubmitOptions) -> Result<Described, Error> {
    match registry.describe_fully(&options.setup).map_err(|fault| Error::Usage(fault.to_string()))? {
        Product::FullDescription { description, input, tables, .. } => {
            Ok(Described { description, details: Some((input, tables)) })
        }
        _ => unreachable!("a registry gives a full description"),
    }
}

fn await_message(process: &mut TaskProcess) -> Result<(), ChannelError> {
    let started = Instant::now();
    loop {
        match process.listen(Duration::from_millis(20)) {
            Ok(ProcessEvent::Readable) => return Ok(()),
            Ok(ProcessEvent::Idle) if started.elapsed() < ANSWER_TIMEOUT => {}
            _ => return Err(ChannelError::Closed),
        }
    }
}
