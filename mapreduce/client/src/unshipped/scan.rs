//! Finds the files behind the paths and programs that a job names, and then the files that those scripts name in turn.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use chunkmill_mapreduce_protocol::cache_keys;
use walkdir::WalkDir;

use super::FileHasher;
use super::names::{PathCandidate, paths_within};
use crate::job::Job;

const MAX_FILES: usize = 10_000;
const MAX_FOLDER_BYTES: u64 = 1 << 30;
/// A file with another extension is taken for data.
const SCRIPT_EXTENSIONS: [&str; 13] =
    ["py", "sh", "bash", "awk", "sed", "jq", "pl", "pm", "rb", "R", "js", "php", "lua"];
/// A larger file is taken for data, and is not searched for names.
pub const MAX_SCRIPT_BYTES: u64 = 1 << 20;
/// The operating system's programs, which are taken to be alike on all machines.
const SYSTEM_PROGRAMS: [&str; 4] = ["/bin", "/sbin", "/usr/bin", "/usr/sbin"];
/// Interpreters are taken to be alike on all machines too, wherever they are installed.
const INTERPRETERS: [&str; 8] = ["python", "pypy", "perl", "ruby", "node", "php", "java", "Rscript"];
/// Folders that hold no data of the user's.
const DEVICES: [&str; 3] = ["/dev", "/proc", "/sys"];
/// Python writes this folder as it runs, so it is ignored.
const BYTECODE_FOLDER: &str = "__pycache__";

/// The error says why a change to the job's files might not be detected.
type ScanResult = Result<(), String>;

pub struct DependencyScan<'a> {
    job: &'a Job,
    stamp: Option<FileHasher<'a>>,
    stamps: BTreeMap<PathBuf, u128>,
    /// The scripts that have been searched for names.
    searched: BTreeSet<PathBuf>,
}

impl<'a> DependencyScan<'a> {
    pub fn new(job: &'a Job, stamp: Option<FileHasher<'a>>) -> Self {
        Self { job, stamp, stamps: BTreeMap::new(), searched: BTreeSet::new() }
    }

    pub fn digest(self) -> Option<String> {
        let files = Vec::from_iter(self.stamps.iter().map(|(path, stamp)| (path.to_string_lossy(), stamp)));
        (!files.is_empty()).then(|| format!("{:032x}", cache_keys::hash(&files)))
    }

    pub fn follow(&mut self, name: &PathCandidate) -> ScanResult {
        match name {
            PathCandidate::Path(path) => self.path(Path::new(path)),
            PathCandidate::WithinText(path) if self.is_plausible(Path::new(path)) => self.path(Path::new(path)),
            PathCandidate::WithinText(_) => Ok(()),
            PathCandidate::Program(program) => self.program(program),
            PathCandidate::Shipped(word) => {
                let script = self.shipped(word).and_then(|file| text_of(&file));
                script.map_or(Ok(()), |text| self.paths_in_script(&text))
            }
        }
    }

    /// The local file that a task finds under this relative path.
    fn shipped(&self, word: &str) -> Option<PathBuf> {
        self.job.attachments.iter().find_map(|attachment| {
            let name = attachment.name.as_deref().map(OsStr::new).or(attachment.source.file_name())?;
            let below = Path::new(word).strip_prefix(name).ok()?;
            Some(self.job.base.join(&attachment.source).iter().chain(below).collect())
        })
    }

    /// Whether text that looks like a path probably is one: `/data/stop.txt`, but not the `/error/` of an awk program.
    fn is_plausible(&self, path: &Path) -> bool {
        let is_deep = path.iter().count() > 2;
        let may_be_a_nodes = || path.extension().is_some() || PathBuf::from_iter(path.iter().take(2)).is_dir();
        path.is_file() || is_deep && (path.exists() || self.stamp.is_none() && may_be_a_nodes())
    }

    fn search_path(&self) -> OsString {
        self.job.options.env.get("PATH").map(Into::into).or(std::env::var_os("PATH")).unwrap_or_default()
    }

    /// Adds the programs on `PATH` whose names are words of a script, except the system's and the interpreters.
    fn programs_in_script(&mut self, text: &str) -> ScanResult {
        let words =
            BTreeSet::from_iter(text.split(|letter: char| !letter.is_alphanumeric() && !"_-.".contains(letter)));
        let is_own = |folder: &PathBuf| folder.is_absolute() && !is_system_program(&folder.join("any"));
        let folders = Vec::from_iter(std::env::split_paths(&self.search_path()).filter(is_own));
        let entries = folders.into_iter().flat_map(fs::read_dir).flatten().flatten();
        let named = entries.filter(|entry| entry.file_name().to_str().is_some_and(|name| words.contains(name)));
        named
            .map(|entry| entry.path())
            .filter(|path| path.is_file() && !is_interpreter(path))
            .try_for_each(|path| self.file(&path))
    }

    fn program(&mut self, program: &str) -> ScanResult {
        let folders = self.search_path();
        let is_executable = |path: &PathBuf| {
            fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        let candidates = std::env::split_paths(&folders).filter(|folder| folder.is_absolute());
        let found = candidates.map(|folder| folder.join(program)).find(is_executable);
        match found {
            Some(path) if self.stamp.is_some() => self.path(&path),
            _ if self.stamp.is_some() || is_interpreter(Path::new(program)) || self.shipped(program).is_some() => {
                Ok(())
            }
            Some(path) if is_system_program(&path) => Ok(()),
            _ => Err(format!("the command {program} is the nodes' own")),
        }
    }

    fn path(&mut self, path: &Path) -> ScanResult {
        let is_device = DEVICES.iter().any(|folder| path.starts_with(folder)) && !path.starts_with("/dev/shm");
        if is_device || self.stamp.is_none() && is_system_program(path) {
            Ok(())
        } else if self.stamp.is_none() {
            Err(format!("{} is the nodes' own", path.display()))
        } else if path.is_relative() {
            Err(format!("only a task knows where {} leads", path.display()))
        } else if path.is_dir() {
            files_in(path, None)?.iter().try_for_each(|file| self.file(file))
        } else if path.exists() {
            self.script(path)
        } else {
            Ok(())
        }
    }

    fn file(&mut self, path: &Path) -> ScanResult {
        let Some(stamp) = self.stamp.filter(|_| !self.stamps.contains_key(path)) else { return Ok(()) };
        let unreadable = |error| format!("{} cannot be read ({error})", path.display());
        let metadata = fs::metadata(path).map_err(unreadable)?;
        if !metadata.is_file() {
            return Err(format!("{} is no regular file", path.display()));
        }
        self.stamps.insert(path.to_owned(), stamp(path, &metadata).map_err(unreadable)?);
        if self.stamps.len() > MAX_FILES { Err(format!("it names over {MAX_FILES} files")) } else { Ok(()) }
    }

    /// Adds a file, and those that it may import or open: any beside it whose name it mentions, and any that it names
    /// by an absolute path.
    fn script(&mut self, path: &Path) -> ScanResult {
        self.file(path)?;
        let real = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        // An interpreter may be a script that starts the real one, and names its whole installation.
        let is_new = !is_system_program(&real) && !is_interpreter(path) && self.searched.insert(real.clone());
        let Some(text) = is_new.then(|| text_of(&real)).flatten() else { return Ok(()) };
        if ["sys.path", "../", "'..'", "\"..\""].iter().any(|way_out| text.contains(way_out)) {
            return Err(format!("{} looks for files beyond its own folder", path.display()));
        }
        let words: BTreeSet<_> =
            text.split(|character: char| !character.is_alphanumeric() && character != '_').collect();
        let is_word = |name: Option<&OsStr>| name.and_then(OsStr::to_str).is_some_and(|name| words.contains(name));
        // A command without an extension is most often a shell's or Python's.
        let language = real.extension().unwrap_or("py".as_ref());
        for entry in real.parent().into_iter().flat_map(fs::read_dir).flatten().flatten() {
            let (neighbour, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
            let is_module = neighbour.extension().is_some_and(|kind| kind == language || kind == "so" || kind == "pm")
                && is_word(name.split('.').next().map(OsStr::new));
            let is_quoted = text.match_indices(&name).any(|(at, _)| {
                text[..at].ends_with(['/', '\'', '"']) && !text[at + name.len()..].starts_with(char::is_alphanumeric)
            });
            if neighbour.is_file() && (is_module || is_quoted) {
                self.script(&neighbour)?;
            } else if neighbour.is_dir() && is_word(neighbour.file_name()) {
                // A word such as `in` may name a folder of data by chance, so only code counts unless it is a path.
                files_in(&neighbour, Some(language).filter(|_| !is_quoted))?
                    .iter()
                    .try_for_each(|it| self.script(it))?;
            }
        }
        self.paths_in_script(&text)
    }

    /// Adds the paths that a script names. A script has all kinds of text, so only paths that exist on this machine
    /// count. The `#!` line is skipped, since it names an interpreter.
    fn paths_in_script(&mut self, text: &str) -> ScanResult {
        if self.stamp.is_some() {
            self.programs_in_script(text)?;
        }
        let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let paths = lines.flat_map(paths_within).map(Path::new);
        paths
            .filter(|path| path.is_file() || path.is_dir() && path.iter().count() > 2)
            .try_for_each(|path| self.path(path))
    }
}

fn is_interpreter(path: &Path) -> bool {
    let name = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
    INTERPRETERS.contains(&name.trim_end_matches(|last: char| !last.is_alphabetic()))
}

fn is_system_program(path: &Path) -> bool {
    path.parent().is_some_and(|folder| SYSTEM_PROGRAMS.iter().any(|system| folder == Path::new(system)))
}

/// Judges by the name alone.
pub fn may_be_script(path: &Path) -> bool {
    path.extension().is_none_or(|kind| SCRIPT_EXTENSIONS.iter().any(|script| kind == *script))
}

/// `None` unless the file may be a script.
fn text_of(path: &Path) -> Option<String> {
    may_be_script(path).then_some(())?;
    fs::metadata(path).ok().filter(|file| file.is_file() && file.len() <= MAX_SCRIPT_BYTES)?;
    let mut bytes = Vec::new();
    File::open(path).ok()?.read_to_end(&mut bytes).ok()?;
    (!bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

/// All files at any depth, or those with one extension.
fn files_in(folder: &Path, extension: Option<&OsStr>) -> Result<Vec<PathBuf>, String> {
    let entries = WalkDir::new(folder).follow_links(true).into_iter();
    let (mut files, mut bytes) = (Vec::new(), 0);
    for (count, entry) in entries.filter_entry(|entry| entry.file_name() != BYTECODE_FOLDER).enumerate() {
        let entry = entry.map_err(|error| format!("{} cannot be read ({error})", folder.display()))?;
        if !entry.file_type().is_dir() && extension.is_none_or(|kind| entry.path().extension() == Some(kind)) {
            bytes += entry.metadata().map_or(0, |file| file.len());
            files.push(entry.into_path());
        }
        if count > MAX_FILES || bytes > MAX_FOLDER_BYTES {
            return Err(format!("{} holds over {MAX_FILES} files or 1 GiB", folder.display()));
        }
    }
    Ok(files)
}
