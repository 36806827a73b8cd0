//! A job as its submitter describes it.

use std::path::PathBuf;

use chunkmill_dfs_protocol::uri;
use chunkmill_mapreduce_protocol::Error;
use chunkmill_mapreduce_protocol::outside::is_outside;
use chunkmill_mapreduce_protocol::spec::{PackageDigest, SubmitOptions};
use chunkmill_task::job_registry::JobRegistry;
use chunkmill_task::protocol::{Codec, Format};

/// Marks a file to ship as one that is in the DFS already.
pub const DFS_PREFIX: &str = "dfs:";

/// What to run, on what, and where the result goes. Nothing is checked until it is submitted.
#[derive(Clone, Debug)]
#[must_use]
pub struct Job {
    pub(crate) options: SubmitOptions,
    pub(crate) program: Option<PathBuf>,
    /// The program's jobs, if this process has them too. It is then not started to describe them.
    pub(crate) registry: Option<fn() -> JobRegistry>,
    pub(crate) attachments: Vec<Attachment>,
    /// What its shell commands run, if it is a script.
    pub(crate) invocations: Vec<CommandInvocation>,
    /// What relative local paths start from; empty for the working folder.
    pub(crate) base: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Attachment {
    pub source: PathBuf,
    pub name: Option<String>,
    pub unpack: bool,
    /// Present for an archive that nodes keep.
    pub package: Option<PackageDigest>,
}

/// One program that a job's commands run. Words come without their quotes, and with expansions as written.
#[derive(Clone, Debug, Default)]
pub struct CommandInvocation {
    pub program: Option<String>,
    pub arguments: Vec<String>,
    /// Other words that may name a file to read.
    pub other_words: Vec<String>,
    /// Files to which its output is redirected.
    pub written: Vec<String>,
    /// Whether it is a part of the reducer's command.
    pub is_reducer: bool,
}

impl Job {
    /// One of the jobs that come with Chunkmill, such as `wordcount` or `sort`.
    pub fn built_in(name: impl Into<String>) -> Self {
        Self::new(None).job(name)
    }

    /// The job in an executable that was built with `chunkmill-job`. The executable is shipped to the nodes.
    pub fn program(executable: impl Into<PathBuf>) -> Self {
        Self::new(Some(executable.into()))
    }

    fn new(program: Option<PathBuf>) -> Self {
        Self {
            options: SubmitOptions::default(),
            program,
            registry: None,
            attachments: Vec::new(),
            invocations: Vec::new(),
            base: PathBuf::new(),
        }
    }

    fn with(mut self, change: impl FnOnce(&mut SubmitOptions)) -> Self {
        change(&mut self.options);
        self
    }

    /// Chooses among the jobs of a program that holds several.
    pub fn job(self, name: impl Into<String>) -> Self {
        self.with(|options| options.setup.job = Some(name.into()))
    }

    /// What lists and reports call it.
    pub fn name(self, name: impl Into<String>) -> Self {
        self.with(|options| options.name = Some(name.into()))
    }

    /// Adds a file, a folder or a pattern to the input. As the output, it may be `s3://bucket/prefix` or `file:///path`.
    ///
    /// On a cluster, `hold:ID/PATH` names a file or a folder in a hold that the job's owner has made. The output and a
    /// `dfs:` file may lie there too. The job fails if its output's hold ends.
    pub fn input(self, path: impl Into<String>) -> Self {
        self.with(|options| options.inputs.push(path.into()))
    }

    /// Sets the output folder, which appears atomically when the job succeeds.
    pub fn output(self, folder: impl Into<String>) -> Self {
        self.with(|options| options.output = folder.into())
    }

    /// Lets the output replace an earlier job's.
    pub fn overwrite(self, overwrite: bool) -> Self {
        self.with(|options| options.overwrite = overwrite)
    }

    /// Sets a parameter.
    pub fn param(mut self, key: impl Into<String>, value: impl ToString) -> Self {
        self.options.setup.params.insert(key.into(), value.to_string());
        self
    }

    /// Sets a variable in the tasks' environment.
    pub fn env(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.env.insert(key.into(), value.into());
        self
    }

    /// Sets the number of reduce tasks. Zero runs maps only. By default the input's size decides.
    pub fn reducers(self, reducers: u32) -> Self {
        self.with(|options| options.reducers = Some(reducers))
    }

    /// Sets the input format, in place of the job's own choice.
    pub fn format(self, format: Format) -> Self {
        self.with(|options| options.setup.input.format = Some(format))
    }

    /// Reads only these columns of Parquet input.
    pub fn columns(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(|options| options.table.columns = names.into_iter().map(Into::into).collect())
    }

    /// Reads only the rows of Parquet input that satisfy a condition such as `year >= 2020`, as `--where` does.
    pub fn filter(self, condition: impl Into<String>) -> Self {
        self.with(|options| options.table.filters.push(condition.into()))
    }

    /// Writes a table of Parquet, JSON Lines, CSV or text, in place of the job's own choice.
    pub fn output_format(self, format: Format) -> Self {
        self.with(|options| options.table.output_format = Some(format))
    }

    /// Gives the output's columns, such as `id:int64,name:string`, which are otherwise inferred.
    pub fn schema(self, schema: impl Into<String>) -> Self {
        self.with(|options| options.table.schema = Some(schema.into()))
    }

    /// Compresses the output's files.
    pub fn compress(self, codec: Codec) -> Self {
        self.with(|options| options.setup.output.compress = Some(codec))
    }

    /// Runs only the maps whose output no earlier incremental run has left, and leaves this run's for later ones.
    pub fn incremental(self, incremental: bool) -> Self {
        self.with(|options| options.incremental = incremental)
    }

    /// Reserves this many bytes for each task on its node, and kills a task whose processes use more.
    pub fn memory(self, bytes: u64) -> Self {
        self.with(|options| options.memory_limit_bytes = Some(bytes))
    }

    /// Makes each task take this many of its node's slots.
    pub fn cores(self, cores: u32) -> Self {
        self.with(|options| options.cores = Some(cores))
    }

    /// Gives each task this many of its node's GPUs.
    pub fn gpus(self, gpus: u32) -> Self {
        self.with(|options| options.gpus = Some(gpus))
    }

    /// Puts the job before its owner's jobs of lower priority. The default is 0.
    pub fn priority(self, priority: i32) -> Self {
        self.with(|options| options.priority = Some(priority))
    }

    /// Keeps the job to the nodes that have this label.
    pub fn require(self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.with(|options| drop(options.require.0.insert(key.into(), value.into())))
    }

    /// Puts a local file or folder, or the file `dfs:/PATH`, into each task's folder under its own name.
    pub fn file(self, source: impl Into<PathBuf>) -> Self {
        self.attach(source.into(), None, false)
    }

    /// As [`Self::file`], under another name.
    pub fn file_as(self, source: impl Into<PathBuf>, name: impl Into<String>) -> Self {
        self.attach(source.into(), Some(name.into()), false)
    }

    /// Unpacks a tar or zip archive, local or `dfs:/PATH`, into `folder` within each task's folder.
    pub fn archive(self, source: impl Into<PathBuf>, folder: impl Into<String>) -> Self {
        self.attach(source.into(), Some(folder.into()), true)
    }

    fn attach(mut self, source: PathBuf, name: Option<String>, unpack: bool) -> Self {
        let attachment = Attachment { source, name, unpack, package: None };
        if !self.attachments.contains(&attachment) {
            self.attachments.push(attachment);
        }
        self
    }

    /// Refuses paths that are URIs, except those of outside storage, and `dfs:/PATH` for a file to ship.
    pub(crate) fn refuse_schemes(&self) -> Result<(), Error> {
        let shipped = self.attachments.iter().filter_map(|attachment| attachment.source.to_str());
        let paths = self.options.inputs.iter().chain([&self.options.output]).map(String::as_str);
        paths
            .filter(|path| !is_outside(path))
            .chain(shipped.filter(|source| !source.starts_with(DFS_PREFIX)))
            .chain(self.program.as_ref().and_then(|program| program.to_str()))
            .try_for_each(|path| uri::refuse(path).map_err(|why| Error::Usage(format!("cannot use {path}: {why}"))))
    }
}
