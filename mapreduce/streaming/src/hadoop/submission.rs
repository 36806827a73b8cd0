//! Turns Hadoop Streaming's arguments into everything that a job client needs.

use std::time::Duration;

use chunkmill_task::protocol::{Codec, Format, JobConfig};

use super::arguments::Arguments;
use super::command::Step;
use super::error::{ArgumentError, Parsed, invalid};
use super::java_class::choose_class;
use super::location::{Shipped, Store, is_s3, locate, split_list};
use super::rules::{HadoopInputFormat, HadoopOutputFormat, PARTITIONER, REDUCERS, Rules, StreamingConfig};
use super::settings::HadoopSettings;
use super::unsupported;
use crate::config;
use crate::job_names::STREAMING_JOB;

const TIMEOUT: &str = "mapreduce.task.timeout";
const DEFAULT_TIMEOUT_MS: u64 = 600_000;
/// Hadoop's split size setting is only a minimum, so it never makes splits smaller than this.
const USUAL_SPLIT_BYTES: u64 = 64 << 20;
const IGNORED_FLAGS: [&str; 5] = ["libjars", "jt", "mapdebug", "reducedebug", "verbose"];

/// What a command line asks for.
#[derive(Debug)]
pub enum Request {
    Help,
    Run(Box<Submission>),
}

/// A job, ready to be submitted. It reads a file as often as its inputs name it.
#[derive(Debug)]
pub struct Submission {
    pub setup: JobConfig,
    pub name: Option<String>,
    /// The file system of the inputs and the output.
    pub store: Store,
    /// Paths or patterns. They and the output may be relative.
    pub inputs: Vec<String>,
    /// Whether to read subfolders. If false, a folder inside an input folder is an error.
    pub recursive: bool,
    pub output: String,
    pub files: Vec<Shipped>,
    pub archives: Vec<Shipped>,
    pub reducers: u32,
    pub replicas: Option<u8>,
    pub split_bytes: Option<u64>,
    pub task_timeout: Option<Duration>,
    pub max_attempts: Option<u32>,
    pub backup_tasks: bool,
    pub background: bool,
    /// A message that lists the flags and settings that were given and have no effect.
    pub note: Option<String>,
}

impl Request {
    /// With `local`, a path that has no scheme is a local one. The only files that this reads are those
    /// named by `-conf`.
    pub fn parse(words: &[String], local: bool) -> Parsed<Self> {
        let arguments = Arguments::parse(words)?;
        if arguments.has("help") || arguments.has("info") {
            return Ok(Self::Help);
        }
        Ok(Self::Run(Box::new(Submission::new(&arguments, local)?)))
    }
}

impl Submission {
    fn new(arguments: &Arguments, local: bool) -> Parsed<Self> {
        let mut ignored: Vec<_> =
            IGNORED_FLAGS.iter().filter(|flag| arguments.has(flag)).map(|flag| format!("-{flag}")).collect();
        ignored.extend(arguments.contradicted().map(|flag| format!("every -{flag} but the first")));

        let settings = settings(arguments)?;
        let (store, inputs, output) = paths(arguments, &settings, local)?;
        if arguments.has("background") && store == Store::Local {
            ignored.push("-background (a local job ends with this command)".into());
        }
        let files = shipped(arguments, &settings, store, ["files", "file", "cacheFile"], "mapreduce.job.cache.files")?;
        let archives =
            shipped(arguments, &settings, store, ["archives", "cacheArchive"], "mapreduce.job.cache.archives")?;
        let config = configure(arguments, settings, &files, &mut ignored)?;
        Rules::new(&config, &mut ignored)?;

        let settings = &config.settings;
        let attempts =
            [settings.number("mapreduce.map.maxattempts")?, settings.number("mapreduce.reduce.maxattempts")?];
        let speculative = [settings.flag("mapreduce.map.speculative")?, settings.flag("mapreduce.reduce.speculative")?];
        let min_split_bytes = settings.number::<u64>("mapreduce.input.fileinputformat.split.minsize")?;
        let mut submission = Self {
            setup: setup(&config)?,
            name: settings.text("mapreduce.job.name"),
            store,
            inputs,
            recursive: settings.flag("mapreduce.input.fileinputformat.input.dir.recursive")?.unwrap_or(false),
            output,
            files,
            archives,
            reducers: settings.number(REDUCERS)?.unwrap_or(1),
            replicas: settings.number("dfs.replication")?,
            split_bytes: min_split_bytes.filter(|&bytes| bytes > 1).map(|bytes| bytes.max(USUAL_SPLIT_BYTES)),
            task_timeout: settings.number(TIMEOUT)?.filter(|&ms| ms > 0).map(Duration::from_millis),
            max_attempts: attempts.into_iter().flatten().max().map(|attempts: u32| attempts.max(1)),
            backup_tasks: !speculative.contains(&Some(false)),
            background: arguments.has("background") && store == Store::Dfs,
            note: None,
        };
        unsupported::refuse(settings)?;
        ignored.extend(settings.unused());
        submission.note = (!ignored.is_empty()).then(|| format!("no effect on this job: {}", ignored.join(", ")));
        Ok(submission)
    }
}

/// Merges the settings. `-D` overrides `-conf` files, and a flag such as `-numReduceTasks` overrides `-D`.
fn settings(arguments: &Arguments) -> Parsed<HadoopSettings> {
    let mut settings = HadoopSettings::default();
    for path in arguments.all("conf") {
        let xml = std::fs::read_to_string(path).map_err(|error| error.to_string());
        let loaded = xml.and_then(|xml| settings.load(&xml));
        loaded.map_err(|cause| ArgumentError::SettingsFile { path: path.into(), cause })?;
    }
    arguments.pairs("D")?.into_iter().for_each(|(name, value)| settings.set(name, value));
    if let Some(count) = arguments.first("numReduceTasks") {
        let wrong = |_| invalid(format!("-numReduceTasks is {count:?}; it must be a whole number, 0 or more"));
        settings.set(REDUCERS, count.trim().parse::<u32>().map_err(wrong)?);
    }
    if arguments.first("reducer") == Some("NONE") {
        settings.set(REDUCERS, 0);
    }
    let pipes = ["stream.map.input", "stream.map.output", "stream.reduce.input", "stream.reduce.output"];
    for (flag, name) in
        [("partitioner", PARTITIONER), ("fs", "fs.defaultFS")].into_iter().chain(pipes.map(|p| ("io", p)))
    {
        if let Some(value) = arguments.first(flag) {
            settings.set(name, value);
        }
    }
    settings.set_default(REDUCERS, 1);
    settings.set_default(TIMEOUT, DEFAULT_TIMEOUT_MS);
    Ok(settings)
}

fn paths(arguments: &Arguments, settings: &HadoopSettings, local: bool) -> Parsed<(Store, Vec<String>, String)> {
    let inputs: Vec<_> = arguments.all("input").flat_map(split_list).collect();
    if inputs.is_empty() {
        return Err(invalid("-input is required; give it the files, folders or patterns to read"));
    }
    let output = arguments.first("output").filter(|output| !output.is_empty());
    let output = output.ok_or_else(|| invalid("-output is required; give it a folder that does not exist yet"))?;
    let local_by_default = settings.text("fs.defaultFS").is_some_and(|fs| fs == "local" || fs.starts_with("file:"));
    let default = if local || local_by_default { Store::Local } else { Store::Dfs };

    // S3 is within the reach of both a cluster and a local job.
    let located = |uri| if is_s3(uri) { Ok((None, uri)) } else { locate(uri) };
    let store = if local { Store::Local } else { located(output)?.0.unwrap_or(default) };
    let path = |uri| match located(uri)? {
        (_, path) if is_s3(uri) => Ok(path.to_owned()),
        (named, path) if named.unwrap_or(default) == store => Ok(path.to_owned()),
        _ if store == Store::Local => Err(invalid(format!(
            "{uri} is in the DFS, and the job is local; its input and output must be all local or all in the DFS"
        ))),
        _ => Err(invalid(format!("{uri} is local, and the output is in the DFS; copy it in with \"dfs put\""))),
    };
    Ok((store, inputs.into_iter().map(path).collect::<Parsed<_>>()?, path(output)?))
}

/// Collects the files to ship. The last of `flags` and `setting` name files in `store`; the other flags
/// name local files.
fn shipped<const N: usize>(
    arguments: &Arguments,
    settings: &HadoopSettings,
    store: Store,
    flags: [&str; N],
    setting: &str,
) -> Parsed<Vec<Shipped>> {
    let from_setting = settings.text(setting);
    let local = flags[..N - 1].iter().flat_map(|flag| arguments.all(flag)).map(|list| (list, Store::Local));
    let stored = arguments.all(flags[N - 1]).chain(from_setting.as_deref()).map(|list| (list, store));
    let mut all = Vec::new();
    for (list, store) in local.chain(stored) {
        for item in split_list(list) {
            let item = Shipped::parse(item.trim(), store)?;
            if !all.contains(&item) {
                all.push(item);
            }
        }
    }
    Ok(all)
}

fn configure(
    arguments: &Arguments,
    settings: HadoopSettings,
    files: &[Shipped],
    ignored: &mut Vec<String>,
) -> Parsed<StreamingConfig> {
    if let Some(reader) = arguments.first("inputreader") {
        return Err(ArgumentError::JavaClass {
            setting: "-inputreader".into(),
            class: reader.split(',').next().unwrap_or(reader).into(),
            known: "-D textinputformat.record.delimiter=TEXT to say where records end".into(),
        });
    }
    let step = |flag: &str| {
        arguments.first(&flag[1..]).map_or(Ok(Step::Identity), |command| Step::parse(flag, command, files))
    };
    let mut config = StreamingConfig { mapper: step("-mapper")?, ..StreamingConfig::default() };
    if settings.number::<u32>(REDUCERS)? != Some(0) {
        (config.combiner, config.reducer) = (step("-combiner")?, step("-reducer")?);
    }
    if config.reducer == Step::Aggregate
        && matches!(std::mem::replace(&mut config.combiner, Step::Aggregate), Step::Program(_))
    {
        ignored.push("-combiner (aggregate has its own)".into());
    }
    if let Some(class) = arguments.first("inputformat") {
        let formats = [
            ("TextInputFormat", HadoopInputFormat::Text),
            ("KeyValueTextInputFormat", HadoopInputFormat::KeyValue),
            ("NLineInputFormat", HadoopInputFormat::NLine),
        ];
        config.input_format = choose_class("-inputformat", class, &formats)?;
    }
    let text = if arguments.has("lazyOutput") { HadoopOutputFormat::Lazy } else { HadoopOutputFormat::Text };
    let formats = [("TextOutputFormat", text), ("NullOutputFormat", HadoopOutputFormat::Null)];
    config.output_format =
        arguments.first("outputformat").map_or(Ok(text), |class| choose_class("-outputformat", class, &formats))?;
    config.env = arguments.pairs("cmdenv")?.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
    Ok(StreamingConfig { settings, ..config })
}

fn setup(config: &StreamingConfig) -> Parsed<JobConfig> {
    const CODEC: &str = "mapreduce.output.fileoutputformat.compress.codec";
    const LINES_PER_MAP: &str = "mapreduce.input.lineinputformat.linespermap";
    let settings = &config.settings;
    let mut setup =
        JobConfig { job: Some(STREAMING_JOB.into()), config: config::encode(config), ..JobConfig::default() };
    setup.input.format = Some(Format::Text);
    match config.input_format {
        HadoopInputFormat::Text => {
            setup.input.delimiter = settings.text("textinputformat.record.delimiter").map(Into::into)
        }
        HadoopInputFormat::KeyValue => {}
        HadoopInputFormat::NLine => {
            let lines = settings.number::<std::num::NonZeroU64>(LINES_PER_MAP)?;
            setup.input.lines_per_task = Some(lines.map_or(1, u64::from));
        }
    }
    if settings.flag("mapreduce.output.fileoutputformat.compress")? == Some(true) {
        let codecs = [
            ("GzipCodec", Codec::Gzip),
            ("BZip2Codec", Codec::Bzip2),
            ("ZStandardCodec", Codec::Zstd),
            ("DefaultCodec", Codec::Deflate),
            ("DeflateCodec", Codec::Deflate),
        ];
        let codec = settings.text(CODEC).map_or(Ok(Codec::Deflate), |class| choose_class(CODEC, &class, &codecs))?;
        setup.output.compress = Some(codec);
    }
    Ok(setup)
}
