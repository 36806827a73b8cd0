//! The limits on what a user gives a job. They are checked before anything is logged, and never while
//! an entry is applied: what an earlier release stored may be longer.

use std::collections::HashSet;

use chunkmill_dfs::{DfsPath, MAX_REPLICAS};
use chunkmill_dfs_protocol::TooLong;
use chunkmill_dfs_protocol::pattern::MAX_PATTERN_BYTES;
use chunkmill_task::protocol::{Counters, Description};

use crate::each_file::EachFile;
use crate::error::SpecError;
use crate::outside::{is_outside, location};
use crate::resources::MAX_GPUS;
use crate::spec::{JobSpec, MAX_COUNTERS, MIN_TASK_MEMORY, Packing, ShippedFile, ShippedFileOrigin, SubmitOptions};
use crate::workflow::{MAX_WORKFLOW_BYTES, Workflow};

/// The longest name of a job, a stage, a parameter, a counter or a counter's group.
pub const MAX_NAME_BYTES: usize = 1 << 10;
const MAX_DELIMITER_BYTES: usize = 1 << 10;
/// Linux starts no program with a longer `KEY=VALUE`.
const MAX_VARIABLE_BYTES: usize = (128 << 10) - 1;
/// The limit for each of these as a whole: the parameters, the environment, a script's commands and settings, and the
/// shipped files' names and paths.
const MAX_GROUP_BYTES: usize = 1 << 20;
const MAX_INPUTS_BYTES: usize = 8 << 20;
const MAX_REDUCERS: u32 = 20_000;
/// The most output files of one task, and the most that their names may add up to. They keep the log entry that commits
/// an attempt within the log's size limit.
pub const MAX_TASK_FILES: usize = 20_000;
pub const MAX_TASK_NAME_BYTES: usize = 5 << 20;

impl SubmitOptions {
    /// Checks the options by themselves, without a look at any file.
    pub fn check_limits(&self) -> Result<(), SpecError> {
        check_option_lengths(self)?;
        self.each_file.as_ref().map_or(Ok(()), EachFile::check)?;
        self.require.check()?;
        Err(if self.inputs.is_empty() {
            SpecError::NoInput
        } else if self.output.is_empty() {
            SpecError::NoOutput
        } else if let Some(reducers) = self.reducers.filter(|&reducers| reducers > MAX_REDUCERS) {
            SpecError::TooManyReducers { reducers, limit: MAX_REDUCERS }
        } else if let Some(replicas) = self.replicas.filter(|replicas| !(1..=MAX_REPLICAS).contains(replicas)) {
            SpecError::BadReplicas(replicas)
        } else if self.split_bytes == Some(0) {
            SpecError::EmptySplit
        } else if self.task_memory_bytes.is_some_and(|bytes| bytes < MIN_TASK_MEMORY) {
            SpecError::TaskMemoryTooSmall
        } else if self.memory_limit_bytes.is_some_and(|bytes| bytes < MIN_TASK_MEMORY) {
            SpecError::MemoryLimitTooSmall
        } else if self.cores == Some(0) {
            SpecError::NoCores
        } else if self.gpus > Some(MAX_GPUS) {
            SpecError::TooManyGpus
        } else if let Some(key) = self.env.keys().find(|key| key.is_empty() || key.contains(['=', '\0'])) {
            SpecError::BadVariableName(key.clone())
        } else if let Some((key, _)) = self.env.iter().find(|(_, value)| value.contains('\0')) {
            SpecError::NulInVariable(key.clone())
        } else {
            return Ok(());
        })
    }
}

impl SubmitOptions {
    /// The client has spelt each URI in the one way, by which claims on an output are compared.
    pub(crate) fn check_outside_paths(&self) -> Result<(), SpecError> {
        let is_proper = |path: &String| self.outside.is_some() && location::normalise(path) == Ok(Some(path.clone()));
        let improper = self.inputs.iter().chain([&self.output]).find(|path| is_outside(path) && !is_proper(path));
        improper.map_or(Ok(()), |path| Err(SpecError::BadUri(path.clone())))
    }
}

impl JobSpec {
    /// Each shipped file needs a name of its own in the task's folder.
    pub fn check_shipped_files(&self) -> Result<(), SpecError> {
        check_shipped_lengths(&self.shipped_files)?;
        let mut taken = HashSet::new();
        for ShippedFile { name, packing, .. } in &self.shipped_files {
            if matches!(&name[..], "" | "." | "..") || name.contains(['/', '\0']) {
                return Err(SpecError::BadShippedName(name.clone()));
            }
            if !taken.insert((name, *packing == Packing::Program)) {
                return Err(SpecError::DuplicateShippedName(name.clone()));
            }
        }
        Ok(())
    }
}

fn check_option_lengths(options: &SubmitOptions) -> Result<(), TooLong> {
    let SubmitOptions { name, setup, env, inputs, output, stage, .. } = options;
    let optional = |text: &Option<String>| text.as_ref().map_or(0, String::len);
    TooLong::check("the job's name", optional(name), MAX_NAME_BYTES)?;
    TooLong::check("the name of the job to run", optional(&setup.job), MAX_NAME_BYTES)?;
    TooLong::check("the encoding's name", optional(&setup.input.encoding), MAX_NAME_BYTES)?;
    TooLong::check("the delimiter", setup.input.delimiter.as_ref().map_or(0, Vec::len), MAX_DELIMITER_BYTES)?;
    TooLong::check("the output's path", output.len(), DfsPath::MAX_BYTES)?;
    TooLong::check_each("an input's path or pattern", inputs, MAX_PATTERN_BYTES)?;
    TooLong::check("the list of inputs", inputs.iter().map(String::len).sum(), MAX_INPUTS_BYTES)?;
    TooLong::check_each("a parameter's name", setup.params.keys(), MAX_NAME_BYTES)?;
    TooLong::check("the list of parameters", setup.params.iter().map(assignment_bytes).sum(), MAX_GROUP_BYTES)?;
    TooLong::check("an environment variable", env.iter().map(assignment_bytes).max().unwrap_or(0), MAX_VARIABLE_BYTES)?;
    TooLong::check("the environment", env.iter().map(assignment_bytes).sum(), MAX_GROUP_BYTES)?;
    TooLong::check("the list of the scripts' commands and settings", setup.config.len(), MAX_GROUP_BYTES)?;
    let reducer_files = options.map_side.iter().flat_map(|side| &side.reducer_files);
    TooLong::check("the list of shipped files", reducer_files.map(String::len).sum(), MAX_GROUP_BYTES)?;
    let table = &options.table;
    let table_texts = table.columns.iter().chain(&table.filters).chain(&table.schema);
    TooLong::check("the text of --columns, --where and --schema", table_texts.map(String::len).sum(), MAX_GROUP_BYTES)?;
    let input_schema = table.input.as_ref().map_or(0, |input| input.arrow_schema.len());
    TooLong::check("the schema of the input's columns", input_schema, MAX_INPUTS_BYTES)?;
    let workflow = options.workflow.as_ref().map_or(0, Workflow::bytes);
    TooLong::check("the description of the job's pipeline or program", workflow, MAX_WORKFLOW_BYTES)?;
    let Some(stage) = stage else { return Ok(()) };
    TooLong::check("the stage's name", stage.name.len(), MAX_NAME_BYTES)?;
    // A pipeline with no name of its own has its file's path.
    TooLong::check("the pipeline's name", stage.pipeline.len(), DfsPath::MAX_BYTES)
}

fn assignment_bytes((key, value): (&String, &String)) -> usize {
    key.len() + "=".len() + value.len()
}

fn check_shipped_lengths(shipped_files: &[ShippedFile]) -> Result<(), TooLong> {
    let mut total = 0;
    for ShippedFile { name, origin, .. } in shipped_files {
        let (ShippedFileOrigin::Upload { file_name: path }
        | ShippedFileOrigin::Stored { path }
        | ShippedFileOrigin::Local { path, .. }) = origin;
        TooLong::check("a shipped file's name", name.len(), DfsPath::MAX_NAME_BYTES)?;
        TooLong::check("a shipped file's path", path.len(), DfsPath::MAX_BYTES)?;
        total += name.len() + path.len();
    }
    TooLong::check("the list of shipped files", total, MAX_GROUP_BYTES)
}

pub(crate) fn check_description(description: &Description) -> Result<(), TooLong> {
    TooLong::check("the name that the program gives its job", description.name.len(), MAX_NAME_BYTES)
}

/// Checks the counters that one task reports. The job table limits how many a whole job has.
pub fn check_counters(counters: &Counters) -> Result<(), String> {
    if counters.values().map(|names| names.len().max(1)).sum::<usize>() > MAX_COUNTERS {
        return Err(format!("it has more than {MAX_COUNTERS} counters, which is the limit; emit records instead"));
    }
    TooLong::check_each("the name of a counter's group", counters.keys(), MAX_NAME_BYTES)
        .and(TooLong::check_each("a counter's name", counters.values().flat_map(|names| names.keys()), MAX_NAME_BYTES))
        .map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::PipelineStage;

    /// Texts whose lengths add up to `bytes`, each within any limit on one of them.
    fn pieces(bytes: usize) -> impl Iterator<Item = String> {
        (0..bytes).step_by(1000).map(move |start| format!("{start:x<0$}", (bytes - start).min(1000)))
    }

    fn assignments(bytes: usize) -> impl Iterator<Item = (String, String)> {
        pieces(bytes).map(|key| (key[..key.len() - 1].to_owned(), String::new()))
    }

    fn stage(pipeline: usize, name: usize) -> Option<PipelineStage> {
        Some(PipelineStage { pipeline: "p".repeat(pipeline), name: "n".repeat(name), force: false })
    }

    #[test]
    fn each_option_may_reach_its_stated_limit_and_no_more() {
        type Fill = fn(&mut SubmitOptions, usize);
        let cases: [(usize, Fill); 14] = [
            (1024, |options, bytes| options.name = Some("n".repeat(bytes))),
            (1024, |options, bytes| options.setup.job = Some("n".repeat(bytes))),
            (1024, |options, bytes| options.setup.input.encoding = Some("n".repeat(bytes))),
            (1024, |options, bytes| options.setup.input.delimiter = Some(vec![0; bytes])),
            (4096, |options, bytes| options.output = "/".repeat(bytes)),
            (64 << 10, |options, bytes| options.inputs.push("*".repeat(bytes))),
            (8 << 20, |options, bytes| options.inputs.extend(pieces(bytes))),
            (1024, |options, bytes| options.setup.params.extend([("n".repeat(bytes), String::new())])),
            (1 << 20, |options, bytes| options.setup.params.extend(assignments(bytes))),
            (131_071, |options, bytes| options.env.extend([("K".to_owned(), "v".repeat(bytes - 2))])),
            (1 << 20, |options, bytes| options.env.extend(assignments(bytes))),
            (1 << 20, |options, bytes| options.setup.config = vec![0; bytes]),
            (1024, |options, bytes| options.stage = stage(1, bytes)),
            (4096, |options, bytes| options.stage = stage(bytes, 1)),
        ];
        for (case, (limit, fill)) in cases.into_iter().enumerate() {
            let is_taken = |bytes| {
                let mut options = SubmitOptions::default();
                fill(&mut options, bytes);
                check_option_lengths(&options).is_ok()
            };
            assert_eq!((is_taken(limit), is_taken(limit + 1)), (true, false), "case {case}");
        }
    }

    #[test]
    fn shipped_files_are_limited_each_and_in_all() {
        let stored = |bytes| ShippedFile {
            name: "f".into(),
            packing: Packing::File,
            origin: ShippedFileOrigin::Stored { path: "/".repeat(bytes) },
        };
        assert!(check_shipped_lengths(&[stored(4096)]).is_ok() && check_shipped_lengths(&[stored(4097)]).is_err());
        assert!(check_shipped_lengths(&vec![stored(1023); 1024]).is_ok());
        assert!(check_shipped_lengths(&vec![stored(1023); 1025]).is_err());
    }
}
