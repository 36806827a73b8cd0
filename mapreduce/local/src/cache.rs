//! What `--local` keeps between runs, in the user's cache folder. All of it is disposable, so a failure to save it
//! stops no job.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use chunkmill_common::codec::{self, Format};
use chunkmill_mapreduce_protocol::cache_keys;
use chunkmill_mapreduce_protocol::report::AttemptLog;
use chunkmill_mapreduce_protocol::spec::SubmitOptions;
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use chunkmill_mapreduce_state::{EarlierRun, EarlierRuns, JobRecord, Lineages};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// One kind of cache entry, with a folder of its own.
struct CacheSection {
    folder: &'static str,
    format: Format,
    max_entries: usize,
}

const JOBS: CacheSection =
    CacheSection { folder: "jobs", format: Format::new("local job", *b"CMlj", 2), max_entries: 100 };
const LINEAGES: CacheSection =
    CacheSection { folder: "lineages", format: Format::new("local lineages", *b"CMll", 1), max_entries: 1000 };
const MANIFESTS: CacheSection =
    CacheSection { folder: "manifests", format: Format::new("local manifest", *b"CMlm", 1), max_entries: 256 };
/// Each names the manifest of the latest run with some input, or with some code.
const LATEST_RUNS: CacheSection =
    CacheSection { folder: "latest", format: Format::new("local latest run", *b"CMlr", 1), max_entries: 1000 };
const STAMPS: CacheSection =
    CacheSection { folder: "stamps", format: Format::new("local stamp", *b"CMls", 1), max_entries: 50_000 };

/// A smaller file's stamp (its content hash) is not cached, since hashing the file is as quick as looking it up.
const STAMP_FROM_BYTES: u64 = 256 << 10;
/// A file that changed more recently could change again without its timestamps showing it, so its stamp is not cached.
const MIN_AGE_TO_CACHE: Duration = Duration::from_secs(2);

pub type FinishedJob = (JobRecord, JsonEncoded<Vec<AttemptLog>>);

/// The cache folder. It is absent for a user with no home folder.
#[derive(Clone)]
pub struct Cache(Option<PathBuf>);

impl Cache {
    pub fn of_user() -> Self {
        let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        Self(chosen.or_else(|| Some(std::env::home_dir()?.join(".cache"))).map(|folder| folder.join("chunkmill")))
    }

    /// The folder of this name, made if it is missing. Only its owner may look into it.
    pub fn folder(&self, name: &str) -> io::Result<PathBuf> {
        let folder = self.0.as_ref().ok_or_else(|| io::Error::other("set HOME or XDG_CACHE_HOME"))?.join(name);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        Ok(folder)
    }

    fn load<T: DeserializeOwned>(&self, section: &CacheSection, name: &str) -> Option<T> {
        let bytes = fs::read(self.0.as_ref()?.join(section.folder).join(name)).ok()?;
        codec::decode(bytes.strip_prefix(&section.format.header())?).ok()
    }

    fn save(&self, section: &CacheSection, name: &str, value: &impl Serialize) {
        let _can_be_spared = self.folder(section.folder).and_then(|folder| {
            let mut temporary = tempfile::NamedTempFile::new_in(&folder)?;
            temporary.write_all(&section.format.encode(value))?;
            Ok(temporary.persist(folder.join(name))?)
        });
    }

    /// Oldest first.
    fn entries(&self, section: &CacheSection) -> Vec<PathBuf> {
        let entries = self.0.iter().flat_map(|folder| fs::read_dir(folder.join(section.folder))).flatten().flatten();
        let mut dated: Vec<_> =
            entries.filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()))).collect();
        dated.sort_unstable();
        dated.into_iter().map(|(_, path)| path).collect()
    }

    fn trim(&self, section: &CacheSection) {
        self.entries(section).iter().rev().skip(section.max_entries).for_each(|path| drop(fs::remove_file(path)));
    }

    pub fn job(&self, name: &str) -> Option<FinishedJob> {
        self.load(&JOBS, Path::new(&name.to_ascii_lowercase()).file_name()?.to_str()?)
    }

    pub fn jobs(&self) -> impl Iterator<Item = FinishedJob> {
        self.entries(&JOBS).into_iter().filter_map(|path| self.job(path.to_str()?))
    }

    pub fn remember_job(&self, job: &FinishedJob, options: &SubmitOptions) {
        self.save(&JOBS, &job.0.id.to_string(), job);
        self.trim(&JOBS);
        if options.needs_stamps() {
            self.trim(&STAMPS);
        }
    }

    /// Each job has a lineage file of its own, so that concurrent jobs do not overwrite each other's.
    fn lineage_name(options: &SubmitOptions) -> String {
        match &options.map_side {
            Some(side) => entry_name(&(side.commands, &options.setup.params, &options.setup.input, &options.env)),
            None => entry_name(&(&options.setup, &options.env)),
        }
    }

    pub fn lineages(&self, options: &SubmitOptions) -> Lineages {
        self.load(&LINEAGES, &Self::lineage_name(options)).unwrap_or_default()
    }

    pub fn remember_lineages(&self, options: &SubmitOptions, lineages: &Lineages) {
        self.save(&LINEAGES, &Self::lineage_name(options), lineages);
        self.trim(&LINEAGES);
    }

    /// The incremental runs that a job may build on: the latest with its input, with its code, and with its output.
    pub fn earlier_runs(&self, options: &SubmitOptions) -> EarlierRuns {
        let latest = Self::latest_names(options).into_iter().filter_map(|name| self.load(&LATEST_RUNS, &name));
        let (mut names, mut runs) = (Vec::<String>::from_iter(latest), EarlierRuns::default());
        names.push(entry_name(&options.output));
        names.dedup();
        names.iter().filter_map(|name| self.load(&MANIFESTS, name)).for_each(|run| runs.remember(run));
        runs
    }

    pub fn remember_run(&self, options: &SubmitOptions, run: &EarlierRun) {
        let name = entry_name(&run.output);
        self.save(&MANIFESTS, &name, run);
        Self::latest_names(options).iter().for_each(|latest| self.save(&LATEST_RUNS, latest, &name));
        self.trim(&MANIFESTS);
        self.trim(&LATEST_RUNS);
    }

    fn latest_names(options: &SubmitOptions) -> [String; 3] {
        let code = Self::lineage_name(options);
        [entry_name(&options.inputs), code.clone(), entry_name(&(&options.inputs, code))]
    }

    /// A hash of a file's content. The file is read again only if its inode has changed in any way.
    pub fn stamp(&self, path: &Path, metadata: &fs::Metadata) -> io::Result<u128> {
        let (file, now) = (File::open(path)?.take(metadata.len()), SystemTime::now());
        let name = format!("{:x}-{:x}", metadata.dev(), metadata.ino());
        let state = (metadata.len(), metadata.mtime(), metadata.mtime_nsec(), metadata.ctime(), metadata.ctime_nsec());
        let is_large = metadata.len() >= STAMP_FROM_BYTES;
        let known = is_large.then(|| self.load(&STAMPS, &name)).flatten();
        if let Some((_, stamp)) = known.filter(|(then, _): &(_, u128)| state == *then) {
            return Ok(stamp);
        }
        let mut hasher = StampHasher(xxhash_rust::xxh3::Xxh3::new());
        io::copy(&mut BufReader::with_capacity(metadata.len().min(128 << 10) as usize, file), &mut hasher)?;
        let stamp = hasher.0.digest128();
        let changed =
            SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
        if is_large && changed + MIN_AGE_TO_CACHE < now {
            self.save(&STAMPS, &name, &(state, stamp));
        }
        Ok(stamp)
    }
}

fn entry_name(key: &impl Serialize) -> String {
    format!("{:032x}", cache_keys::hash(key))
}

struct StampHasher(xxhash_rust::xxh3::Xxh3);

impl Write for StampHasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
