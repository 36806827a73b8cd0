//! What `--local` keeps between runs, in the user's cache folder. All of it can be spared, so trouble in saving it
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
use chunkmill_mapreduce_state::{JobRecord, Lineages};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A kind of entry: its folder, its format, and how many are kept.
struct Drawer(&'static str, Format, usize);

const JOBS: Drawer = Drawer("jobs", Format::new("local job", *b"CMlj", 2), 100);
const LINEAGES: Drawer = Drawer("lineages", Format::new("local lineages", *b"CMll", 1), 1000);
const STAMPS: Drawer = Drawer("stamps", Format::new("local stamp", *b"CMls", 1), 50_000);

/// A smaller file is hashed as quickly as its stamp is looked up.
const STAMP_FROM_BYTES: u64 = 256 << 10;
/// A file that changed more recently could change again within one tick of its file system's clock, unseen.
const SETTLING_TIME: Duration = Duration::from_secs(2);

pub type FinishedJob = (JobRecord, JsonEncoded<Vec<AttemptLog>>);

/// Absent for a user who has no home.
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

    fn load<T: DeserializeOwned>(&self, drawer: &Drawer, name: &str) -> Option<T> {
        let bytes = fs::read(self.0.as_ref()?.join(drawer.0).join(name)).ok()?;
        codec::decode(bytes.strip_prefix(&drawer.1.header())?).ok()
    }

    fn save(&self, drawer: &Drawer, name: &str, value: &impl Serialize) {
        let _can_be_spared = self.folder(drawer.0).and_then(|folder| {
            let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
            draft.write_all(&drawer.1.encode(value))?;
            Ok(draft.persist(folder.join(name))?)
        });
    }

    /// Oldest first.
    fn entries(&self, drawer: &Drawer) -> Vec<PathBuf> {
        let entries = self.0.iter().flat_map(|folder| fs::read_dir(folder.join(drawer.0))).flatten().flatten();
        let mut dated: Vec<_> =
            entries.filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()))).collect();
        dated.sort_unstable();
        dated.into_iter().map(|(_, path)| path).collect()
    }

    fn trim(&self, drawer: &Drawer) {
        self.entries(drawer).iter().rev().skip(drawer.2).for_each(|path| drop(fs::remove_file(path)));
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

    /// Each job has a file of its own, so that jobs that run together keep out of each other's way.
    fn lineage_name(options: &SubmitOptions) -> String {
        format!("{:032x}", cache_keys::hash(&(&options.setup, &options.env)))
    }

    pub fn lineages(&self, options: &SubmitOptions) -> Lineages {
        self.load(&LINEAGES, &Self::lineage_name(options)).unwrap_or_default()
    }

    pub fn remember_lineages(&self, options: &SubmitOptions, lineages: &Lineages) {
        self.save(&LINEAGES, &Self::lineage_name(options), lineages);
        self.trim(&LINEAGES);
    }

    /// A hash of a file's content. It is read again only if its inode has changed in any way.
    pub fn stamp(&self, path: &Path, metadata: &fs::Metadata) -> io::Result<u128> {
        let (file, now) = (File::open(path)?.take(metadata.len()), SystemTime::now());
        let name = format!("{:x}-{:x}", metadata.dev(), metadata.ino());
        let state = (metadata.len(), metadata.mtime(), metadata.mtime_nsec(), metadata.ctime(), metadata.ctime_nsec());
        let is_large = metadata.len() >= STAMP_FROM_BYTES;
        let known = is_large.then(|| self.load(&STAMPS, &name)).flatten();
        if let Some((_, stamp)) = known.filter(|(then, _): &(_, u128)| state == *then) {
            return Ok(stamp);
        }
        let mut hasher = Hasher(xxhash_rust::xxh3::Xxh3::new());
        io::copy(&mut BufReader::with_capacity(128 << 10, file), &mut hasher)?;
        let stamp = hasher.0.digest128();
        let changed =
            SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
        if is_large && changed + SETTLING_TIME < now {
            self.save(&STAMPS, &name, &(state, stamp));
        }
        Ok(stamp)
    }
}

struct Hasher(xxhash_rust::xxh3::Xxh3);

impl Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
