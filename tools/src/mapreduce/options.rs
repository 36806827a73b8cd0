//! The options that describe a job: the flags of `run`, and the keys of a pipeline's stage.

use std::path::PathBuf;
use std::time::Duration;

use chunkmill_common::units::{parse_size, size};
use chunkmill_mapreduce::{Codec, Format, Job};
use chunkmill_mapreduce_client::{CommandInvocation, JobExt};
use chunkmill_mapreduce_protocol::cache_keys;
use chunkmill_mapreduce_protocol::labels::Labels;
use chunkmill_mapreduce_protocol::spec::{MapSide, SubmitOptions};
use chunkmill_streaming::{Script, SimpleCommand, simple_commands};
use chunkmill_task::protocol::{CsvOptions, InputOptions, OutputOptions, TableOptions};
use clap::value_parser;

use super::each_file::EachFileFlags;
use super::values;

const CODECS: &[(&str, Codec)] =
    &[("gzip", Codec::Gzip), ("zstd", Codec::Zstd), ("bzip2", Codec::Bzip2), ("xz", Codec::Xz), ("lz4", Codec::Lz4)];

const OUTPUT_FORMATS: &[(&str, Format)] =
    &[("parquet", Format::Parquet), ("jsonl", Format::Jsonl), ("csv", Format::Csv), ("text", Format::Text)];

#[derive(clap::Args, Debug)]
pub struct JobOptions {
    /// wordcount, top, sort, grep, distinct, index or convert; with --program, one of its jobs
    job: Option<String>,
    /// A Rust job's executable, which is shipped to the nodes
    #[arg(long, value_name = "EXECUTABLE")]
    program: Option<PathBuf>,
    /// Files, folders (at any depth) or patterns to read; also s3://bucket/prefix or file:///path
    #[arg(long, value_name = "PATH", required = true, num_args = 1..)]
    input: Vec<String>,
    /// The folder to write; it appears whole or not at all, but in S3 file by file, with _SUCCESS last
    #[arg(long, value_name = "DIR")]
    output: String,
    /// A parameter of the job, such as n=20 for top or pattern=REGEX for grep
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::assignment)]
    param: Vec<(String, String)>,
    /// What lists and reports call the job
    #[arg(long, value_name = "TEXT")]
    pub name: Option<String>,
    #[command(flatten)]
    script: ScriptFlags,
    #[command(flatten)]
    per_file: EachFileFlags,
    #[command(flatten)]
    shipping: ShipFlags,
    #[command(flatten)]
    reading: ReadFlags,
    #[command(flatten)]
    writing: WriteFlags,
    #[command(flatten)]
    faults: FaultFlags,
    #[command(flatten)]
    resources: ResourceFlags,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Scripts")]
struct ScriptFlags {
    /// A shell command that turns input lines into KEY TAB VALUE lines
    #[arg(long, value_name = "CMD")]
    mapper: Option<String>,
    /// A shell command that shrinks a map's sorted lines before the shuffle
    #[arg(long, value_name = "CMD")]
    combiner: Option<String>,
    /// A shell command that reads a partition's lines, sorted by key
    #[arg(long, value_name = "CMD")]
    reducer: Option<String>,
    /// How many TAB-separated fields make a line's key [default: 1]
    #[arg(long, value_name = "N")]
    key_fields: Option<u32>,
    /// How many of the key's fields choose its reducer [default: all]
    #[arg(long, value_name = "N")]
    partition_fields: Option<u32>,
    /// Put the file's path and a TAB before each input line
    #[arg(long)]
    with_path: bool,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Shipping")]
struct ShipFlags {
    /// A file or folder to put into each task's working folder
    #[arg(long, value_name = "LOCAL|dfs:/PATH")]
    file: Vec<String>,
    /// A tar or zip archive to unpack there, as DIR
    #[arg(long, value_name = "FILE#DIR", value_parser = values::archive)]
    archive: Vec<(String, String)>,
    /// A variable for the tasks' environment
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::assignment)]
    env: Vec<(String, String)>,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Reading")]
struct ReadFlags {
    /// How files become records [default: the job's choice, most often text]
    #[arg(long, ignore_case = true, value_parser = values::format())]
    format: Option<Format>,
    /// What ends a record, with escapes such as \n, \0 and \x1e [default: LF, CRLF or CR]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = values::escaped)]
    delimiter: Option<Box<[u8]>>,
    /// Decode files from this encoding, such as latin1 or utf-16le; they are then not split
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// Each CSV file has a header, by which its columns are aligned with the others'
    #[arg(long)]
    csv_header: bool,
    /// What separates CSV fields [default: , for a script; else found in each file]
    #[arg(long, value_name = "CHAR", value_parser = values::one_byte)]
    csv_separator: Option<u8>,
    /// Pass over exactly N lines at the top of each CSV file [default: titles and comments above the header]
    #[arg(long, value_name = "N")]
    csv_skip_lines: Option<u32>,
    /// Within quoted CSV fields, a backslash escapes a quote
    #[arg(long)]
    csv_backslash: bool,
    /// Let each CSV file have columns of its own, as in a join
    #[arg(long)]
    csv_separate_tables: bool,
    /// Read only these columns of Parquet files
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Vec<String>,
    /// Read only the rows of Parquet files that satisfy this, such as "year >= 2020 and city = 'Oslo'"
    #[arg(long, value_name = "CONDITION")]
    r#where: Vec<String>,
    /// Make one record of every N lines
    #[arg(long, value_name = "N")]
    lines_per_record: Option<u32>,
    /// Give each map N lines
    #[arg(long, value_name = "N", conflicts_with = "split_size")]
    lines_per_task: Option<u64>,
    /// How much input each map reads [default: the setting chunk-size]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    split_size: Option<u64>,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Writing")]
struct WriteFlags {
    /// The number of part files; 0 runs maps only [default: by the input's size]
    #[arg(long, value_name = "N")]
    reducers: Option<u32>,
    /// Write a table in this format [default: the job's choice, most often lines as they are]
    #[arg(long, value_name = "FORMAT", ignore_case = true, value_parser = values::one_of(OUTPUT_FORMATS))]
    output_format: Option<Format>,
    /// The table's columns, such as 'id:int64,tags:list<string>' [default: inferred from all rows]
    #[arg(long, value_name = "NAME:TYPE,...")]
    schema: Option<String>,
    /// Compress the part files
    #[arg(long, value_name = "CODEC", ignore_case = true, value_parser = values::one_of(CODECS))]
    compress: Option<Codec>,
    /// How many copies of the output to keep [default: the setting replicas]
    #[arg(long, value_name = "N")]
    replicas: Option<u8>,
    /// Write each key's records into a sub-folder of its name
    #[arg(long)]
    folders_by_key: bool,
    /// Replace an earlier job's output, once this job has succeeded
    #[arg(long)]
    overwrite: bool,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Faults")]
struct FaultFlags {
    /// Leave out up to MAX records on which the code crashes or hangs
    #[arg(long, value_name = "MAX")]
    skip_bad_records: Option<u64>,
    /// Leave out up to MAX files that cannot be decoded, or on which the command of --each-file fails
    #[arg(long, value_name = "MAX")]
    skip_bad_files: Option<u64>,
    /// How often a task may fail before the job does [default: 4]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=100))]
    max_attempts: Option<u32>,
    /// End a task that neither reads, writes nor reports for so long [default: never; 10m when records are skipped]
    #[arg(long, value_name = "TIME", value_parser = values::time_limit)]
    task_timeout: Option<Duration>,
    /// Fail the job if it takes longer
    #[arg(long, value_name = "TIME", value_parser = values::time_limit)]
    timeout: Option<Duration>,
    /// Start no second attempt beside a slow task
    #[arg(long)]
    no_backup_tasks: bool,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Running")]
struct ResourceFlags {
    /// Map only what earlier incremental runs did not, and reuse the rest
    #[arg(long)]
    incremental: bool,
    /// Set this much aside for each task, and kill one whose processes together hold more
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
    /// How many of a node's slots each task takes [default: 1]
    #[arg(long, value_name = "N")]
    cores: Option<u32>,
    /// How many of a node's GPUs each task has to itself [default: 0]
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
    /// Run only on nodes that have this label
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::assignment)]
    require: Vec<(String, String)>,
    /// Among your own jobs, those with a higher number go first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// The engine's buffers in one task [default: the setting task-memory]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    task_memory: Option<u64>,
}

impl JobOptions {
    /// Fails on what is wrong in itself. Whatever depends on the job's code or its files is found on submission.
    pub fn to_job(&self) -> Result<Job, String> {
        self.per_file.check()?;
        self.check()?;
        let job = self.program.as_ref().map_or_else(|| Job::built_in(""), Job::program);
        let job = self.shipping.file.iter().fold(job, Job::file);
        let mut job = self.shipping.archive.iter().fold(job, |job, (file, folder)| job.archive(file, folder));
        *job.options_mut() = self.options()?;
        job.options().check_limits().map_err(|error| error.to_string())?;
        Ok(job.running(self.invocations()))
    }

    fn check(&self) -> Result<(), String> {
        let script = &self.script;
        let compiled = self.job.is_some() || self.program.is_some();
        let commands = [("--mapper", &script.mapper), ("--combiner", &script.combiner), ("--reducer", &script.reducer)];
        match commands.iter().find(|(_, command)| command.is_some()) {
            Some((flag, _)) if compiled => {
                let stray = self.job.as_ref().filter(|_| !self.shipping.file.is_empty());
                let hint =
                    stray.map(|word| format!("; to ship {word}, give it a --file of its own")).unwrap_or_default();
                return Err(format!(
                    "{flag} makes a job of its own, so it goes with neither a job's name nor --program{hint}"
                ));
            }
            None if self.per_file.each_file.is_some() => {}
            None if !compiled && self.input.len() > 1 => {
                return Err(
                    "nothing says what to run; name the job before --input, which takes every word after it".into()
                );
            }
            None if !compiled => {
                return Err(
                    "nothing says what to run; name a job such as wordcount, or give --program, --mapper or --each-file".into()
                );
            }
            None if script.script().is_some() => {
                return Err(
                    "--key-fields, --partition-fields and --with-path are only for scripts; see --mapper".into()
                );
            }
            _ => {}
        }
        if self.input.iter().any(String::is_empty) {
            return Err("one --input is empty; is a variable unset?".into());
        }
        if self.writing.reducers == Some(0) && (script.reducer.is_some() || script.combiner.is_some()) {
            return Err("--reducers 0 runs maps only, so it goes with neither --reducer nor --combiner".into());
        }
        match (self.resources.task_memory, self.resources.memory) {
            (_, Some(..1_048_576)) => Err("no task runs in less than 1MiB; give --memory a unit, as in 512MiB".into()),
            (Some(buffers), Some(limit)) if buffers >= limit => Err(format!(
                "a --task-memory of {} does not fit in a --memory of {}; lower the one or raise the other",
                size(buffers),
                size(limit)
            )),
            _ => Ok(()),
        }
    }

    fn options(&self) -> Result<SubmitOptions, String> {
        let Self { reading, writing, faults, resources, .. } = self;
        let mut options = SubmitOptions {
            name: self.name.clone(),
            env: values::assignments("--env", &self.shipping.env)?,
            inputs: self.input.clone(),
            csv: CsvOptions {
                skip_lines: reading.csv_skip_lines,
                backslash: reading.csv_backslash,
                separate_tables: reading.csv_separate_tables,
                table: None,
            },
            table: TableOptions {
                columns: reading.columns.clone(),
                filters: reading.r#where.clone(),
                output_format: writing.output_format,
                schema: writing.schema.clone(),
                ..TableOptions::NONE
            },
            split_bytes: reading.split_size,
            output: self.output.clone(),
            reducers: writing.reducers,
            replicas: writing.replicas,
            overwrite: writing.overwrite,
            incremental: resources.incremental,
            skip_bad_records: faults.skip_bad_records.unwrap_or(0),
            skip_bad_files: faults.skip_bad_files.unwrap_or(0),
            task_timeout: faults.task_timeout,
            timeout: faults.timeout,
            no_backup_tasks: faults.no_backup_tasks,
            max_attempts: faults.max_attempts,
            cores: resources.cores,
            gpus: resources.gpus,
            priority: resources.priority,
            require: Labels(values::assignments("--require", &resources.require)?),
            memory_limit_bytes: resources.memory,
            task_memory_bytes: resources.task_memory,
            ..SubmitOptions::default()
        };
        let setup = &mut options.setup;
        setup.job = self.job.clone();
        setup.params = values::assignments("--param", &self.param)?;
        setup.input = reading.input();
        setup.output = OutputOptions { compress: writing.compress, folders_by_key: writing.folders_by_key };
        if let Some(script) = self.script.script() {
            script.configure(setup);
            let commands = cache_keys::hash(&Script { reducer: None, ..script });
            options.map_side = resources.incremental.then(|| MapSide { commands, ..MapSide::default() });
        }
        self.per_file.configure(&mut options);
        Ok(options)
    }

    fn invocations(&self) -> Vec<CommandInvocation> {
        let ScriptFlags { mapper, combiner, reducer, .. } = &self.script;
        let commands = [(mapper, false), (combiner, false), (reducer, true), (&self.per_file.each_file, false)];
        let invocations = commands.into_iter().flat_map(|(command, is_reducer)| {
            let invocation = move |SimpleCommand { program, arguments, other_words, written }| CommandInvocation {
                program,
                arguments,
                other_words,
                written,
                is_reducer,
            };
            command.iter().flat_map(|command| simple_commands(command)).map(invocation)
        });
        invocations.collect()
    }
}

impl ScriptFlags {
    fn script(&self) -> Option<Script> {
        let script = Script {
            mapper: self.mapper.clone(),
            combiner: self.combiner.clone(),
            reducer: self.reducer.clone(),
            key_fields: self.key_fields,
            partition_fields: self.partition_fields,
            with_path: self.with_path,
        };
        (script != Script::default()).then_some(script)
    }
}

impl ReadFlags {
    fn input(&self) -> InputOptions {
        InputOptions {
            format: self.format,
            delimiter: self.delimiter.as_deref().map(Vec::from),
            encoding: self.encoding.clone(),
            lines_per_record: self.lines_per_record,
            lines_per_task: self.lines_per_task,
            csv_header: self.csv_header,
            csv_separator: self.csv_separator,
        }
    }
}
