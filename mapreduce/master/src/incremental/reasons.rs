//! Says why the maps of an incremental job ran, by comparing the job with an earlier run.

use std::collections::{BTreeMap, HashMap};

use chunkmill_mapreduce_protocol::RELEASE;
use chunkmill_mapreduce_protocol::cache_keys::{hash, map_side};
use chunkmill_mapreduce_protocol::spec::{JobSpec, Packing};
use chunkmill_mapreduce_state::{EarlierRun, FileRange, JobRecord};

use super::earlier_run;

/// A change to any later shipped file is reported without its name.
const NAMED_SHIPPED_FILES: usize = 32;
const COMMAND: &str = "the job or its command";

/// What a map's result depends on, by the words for it, in the order in which a change is looked for.
pub fn settings(spec: &JobSpec, record: &JobRecord) -> Vec<(String, u128)> {
    let (JobSpec { options, shipped_files, .. }, inputs) = map_side(spec, &record.inputs);
    let shipped = Vec::from_iter(
        shipped_files.iter().zip(inputs.shipped.iter()).map(|(file, found)| (file, file.version(found.stamp))),
    );
    let has_program = shipped_files.iter().any(|file| file.packing == Packing::Program);
    let named = shipped.iter().take(NAMED_SHIPPED_FILES).map(|(file, stamp)| match file.packing {
        Packing::Program => ("the program".to_owned(), *stamp),
        _ => (format!("the shipped file {}", file.name), *stamp),
    });
    let others = [
        (COMMAND, hash(&(&options.setup.job, &options.setup.config))),
        ("the shipped files", hash(&Vec::from_iter(shipped.iter().map(|(file, stamp)| (&file.name, stamp))))),
        ("a file that the job names without shipping it", hash(&options.unshipped)),
        ("the parameters", hash(&options.setup.params)),
        ("the environment", hash(&options.env)),
        ("the number of reducers", hash(&record.plan.reducers)),
        ("Chunkmill's release", hash(&(!has_program).then_some(RELEASE))),
    ];
    named.chain(others.map(|(words, hash)| (words.to_owned(), hash))).collect()
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    New,
    Changed,
    Regrouped,
    NotKept,
    OtherSchema,
    Lost,
}

/// Counts the maps that ran, by their reason. Under `--each-file` it counts files.
pub struct RerunReasons<'a> {
    record: &'a JobRecord,
    is_by_file: bool,
    has_other_schema: bool,
    /// The reason why nothing at all could be reused, if there is one.
    for_all: Option<String>,
    /// The earlier run's files, as hashes of their content by hashes of their paths.
    versions: HashMap<u64, u64>,
    /// Whether each of the earlier run's results was reusable, by key.
    results: HashMap<u128, bool>,
    /// How often each reason held, and the first file for which it did.
    counts: BTreeMap<Reason, (usize, &'a str)>,
}

impl<'a> RerunReasons<'a> {
    pub fn new(
        record: &'a JobRecord,
        spec: &JobSpec,
        earlier: Option<&EarlierRun>,
        (key, table_schema): (u128, u128),
        settings: &[(String, u128)],
    ) -> Self {
        let for_all = match earlier {
            _ if spec.options.unseen_changes().is_some() => {
                Some("the job names a file whose changes cannot be seen".to_owned())
            }
            None => Some("there is no earlier incremental run".to_owned()),
            Some(run) if earlier_run::has_key(run, key) => None,
            Some(run) => Some(match changed_setting(run, settings) {
                // That run may have nothing in common with this one but some input.
                COMMAND if run.output != record.plan.output => {
                    "there is no earlier incremental run of this job or command".to_owned()
                }
                setting => format!("{setting} changed since {}", run.job),
            }),
        };
        let manifest = earlier.filter(|_| for_all.is_none()).map(|run| &run.manifest);
        Self {
            record,
            is_by_file: spec.options.each_file.is_some(),
            has_other_schema: manifest
                .and_then(|it| it.header.as_ref())
                .is_some_and(|it| it.table_schema != table_schema),
            for_all,
            versions: manifest.iter().flat_map(|it| it.files.iter()).map(|file| (file.path, file.content)).collect(),
            results: manifest.iter().flat_map(|it| it.results()).map(|it| (it.key, it.is_reusable)).collect(),
            counts: BTreeMap::new(),
        }
    }

    /// Notes that the result with this key was computed from `split`.
    pub fn count(&mut self, key: u128, split: &[FileRange]) {
        let files = split.iter().map(|range| &self.record.inputs.files[range.file as usize]);
        let reasons = files.map(|file| {
            let version = earlier_run::version(file);
            let reason = match (self.versions.get(&version.path), self.results.get(&key)) {
                (None, _) => Reason::New,
                (Some(&content), _) if content != version.content => Reason::Changed,
                (_, None) => Reason::Regrouped,
                (_, Some(false)) => Reason::NotKept,
                (_, Some(true)) if self.has_other_schema => Reason::OtherSchema,
                (_, Some(true)) => Reason::Lost,
            };
            (reason, file.path.as_str())
        });
        if let Some((reason, path)) = reasons.min() {
            self.counts.entry(reason).or_insert((0, path)).0 += 1;
        }
    }

    pub fn into_lines(self) -> Vec<String> {
        let line = |(&reason, &(count, path)): (&Reason, &(usize, &str))| {
            let noun = if self.is_by_file { "file" } else { "map" };
            let (plural, lead) = if count == 1 { ("", "") } else { ("s", "first ") };
            let why = self.for_all.clone().unwrap_or_else(|| format!("{} ({lead}{path})", self.words(reason)));
            format!("{count} {noun}{plural}: {why}")
        };
        self.counts.iter().map(line).collect()
    }

    fn words(&self, reason: Reason) -> &'static str {
        let has_reducers = self.record.plan.reducers > 0;
        match reason {
            Reason::New => "new input",
            Reason::Changed => "changed input",
            Reason::Regrouped if self.is_by_file => "the result has another name",
            Reason::Regrouped => "the input is grouped or split differently",
            Reason::NotKept if self.is_by_file => "the earlier run gave no result",
            Reason::NotKept if has_reducers => "a map that skips records or writes side files is not kept",
            Reason::NotKept => "the earlier run skipped some input, or had no rows",
            Reason::OtherSchema => "the inferred schema has changed",
            Reason::Lost if has_reducers => "the kept output is gone, or depends on the map's number",
            Reason::Lost if self.is_by_file => "the earlier result is gone or was edited",
            Reason::Lost => "the earlier part is gone, was edited, or depends on the map's number",
        }
    }
}

fn changed_setting<'a>(earlier: &EarlierRun, settings: &'a [(String, u128)]) -> &'a str {
    let before = Vec::from_iter(earlier.manifest.header.iter().flat_map(|header| &header.settings));
    let has_changed = |(words, now): &&(String, u128)| before.iter().any(|(same, then)| same == words && then != now);
    settings.iter().find(has_changed).map_or("an option or the partitioning", |(words, _)| words)
}
