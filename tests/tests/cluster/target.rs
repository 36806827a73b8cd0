//! Where a job runs, so that one test holds a cluster and `--local` to the same rules.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use chunkmill_tests::{Cluster, Run, Sandbox, wait_until};

/// Turns each `fn name(target: &Target)` into the tests `name::local` and `name::cluster`.
macro_rules! on_both {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn local() {
                super::$name(&$crate::target::Target::local());
            }

            #[test]
            fn cluster() {
                super::$name(&$crate::target::Target::cluster("--nodes 2 --slots 2"));
            }
        }
    )+};
}
pub(crate) use on_both;

/// In paths and command lines, `@` stands for the root of the target's data.
pub enum Target {
    Local(Sandbox),
    Cluster(Cluster),
}

impl Target {
    pub fn local() -> Self {
        let sandbox = Sandbox::new();
        fs::create_dir(sandbox.path("data")).unwrap();
        Self::Local(sandbox)
    }

    pub fn cluster(options: &str) -> Self {
        Self::Cluster(Cluster::start(options))
    }

    pub fn nodes(&self) -> Option<&Cluster> {
        if let Self::Cluster(cluster) = self { Some(cluster) } else { None }
    }

    pub fn at(&self, text: &str) -> String {
        match self {
            Self::Local(sandbox) => text.replace('@', sandbox.path("data").to_str().unwrap()),
            Self::Cluster(_) => text.replace('@', ""),
        }
    }

    /// `mapreduce` and a line of shell words, with `--local` where that is due.
    pub fn command(&self, line: &str) -> Run {
        let local = self.nodes().is_none() && ["run", "pipeline", "list"].iter().any(|verb| line.starts_with(verb));
        let (verb, rest) = line.split_once(' ').unwrap_or((line, ""));
        let flag = if local { "--local" } else { "" };
        self.sh(&format!("exec mapreduce {verb} {flag} {} \"$@\"", self.at(rest))).args(["sh"])
    }

    /// Replaces any earlier file.
    #[track_caller]
    pub fn put(&self, path: &str, bytes: impl AsRef<[u8]>) {
        match self {
            Self::Local(sandbox) => drop(sandbox.write(self.at(path), bytes)),
            Self::Cluster(cluster) => drop(cluster.dfs(["put", "-f", "-", &self.at(path)]).stdin(bytes).succeeds()),
        }
    }

    #[track_caller]
    pub fn remove(&self, path: &str) {
        self.sh(&format!("{} -r {}", if self.nodes().is_some() { "dfs rm" } else { "rm" }, self.at(path))).succeeds();
    }

    pub fn exists(&self, path: &str) -> bool {
        self.nodes().map_or_else(|| Path::new(&self.at(path)).exists(), |cluster| cluster.exists(&self.at(path)))
    }

    /// Every file under a folder, by its relative path.
    #[track_caller]
    pub fn files(&self, folder: &str) -> BTreeMap<String, Vec<u8>> {
        let copy = tempfile::tempdir_in(self.path("")).unwrap();
        let mut root = PathBuf::from(self.at(folder));
        if let Self::Cluster(cluster) = self {
            root = copy.path().join("copy");
            cluster.dfs(["get", "-r", &self.at(folder)]).args([&root]).succeeds();
        }
        assert!(root.is_dir(), "there is no folder {folder}");
        let name = |file: &Path| file.strip_prefix(&root).unwrap().to_str().unwrap().to_owned();
        files_under(&root).iter().map(|file| (name(file), fs::read(file).unwrap())).collect()
    }

    /// The part files of a finished output, one after another.
    #[track_caller]
    pub fn bytes(&self, folder: &str) -> Vec<u8> {
        let files = self.files(folder);
        assert_eq!(files.get("_SUCCESS"), Some(&Vec::new()), "{folder} is not a finished output");
        files.into_iter().filter(|(name, _)| name.starts_with("part-")).flat_map(|(_, bytes)| bytes).collect()
    }

    #[track_caller]
    pub fn text(&self, folder: &str) -> String {
        String::from_utf8(self.bytes(folder)).unwrap()
    }

    pub fn gate(&self, name: &str) -> Gate {
        Gate::at(self.path(name))
    }

    /// The folders in which jobs keep their tasks' files. Under `--local`, that is for outputs right under the root.
    pub fn scratch(&self) -> Vec<PathBuf> {
        match self {
            Self::Local(sandbox) => {
                entries(&sandbox.path("data")).filter(|path| path.to_string_lossy().contains("/.chunkmill")).collect()
            }
            Self::Cluster(cluster) => {
                let sides = |name: &String| ["work", "outputs"].map(|side| cluster.member_folder(name).join(side));
                cluster.members().iter().flat_map(sides).flat_map(|side| entries(&side)).collect()
            }
        }
    }

    #[track_caller]
    pub fn wait_until_tidy(&self) {
        wait_until("the scratch folders are gone", || self.scratch().is_empty());
        assert_eq!(entries(&self.temporary_folder()).next(), None);
    }
}

impl Deref for Target {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        match self {
            Self::Local(sandbox) => sandbox,
            Self::Cluster(cluster) => cluster,
        }
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    entries(folder).flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// Holds scripts until the test lets them go on.
pub struct Gate(PathBuf);

impl Gate {
    pub fn at(folder: PathBuf) -> Self {
        fs::create_dir(&folder).unwrap();
        Self(folder)
    }

    /// A quoted command that signs in with its process id, waits, and then copies its input.
    pub fn command(&self) -> String {
        let gate = self.0.display();
        format!(
            "'touch {gate}/$$; while [ -d {gate} ] && [ ! -e {gate}/open ] && [ ! -s {gate}/$$ ]; do sleep 0.05; done; cat'"
        )
    }

    /// The ids of the processes that have come, whether or not they still run.
    pub fn arrivals(&self) -> Vec<u32> {
        files_under(&self.0).iter().filter_map(|file| file.file_name()?.to_str()?.parse().ok()).collect()
    }

    pub fn waiting(&self) -> usize {
        let runs = |pid: &&u32| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|words| !words.is_empty());
        self.arrivals().iter().filter(runs).count()
    }

    #[track_caller]
    pub fn wait_for(&self, processes: usize) {
        wait_until(&format!("{processes} scripts wait at the gate"), || self.waiting() == processes);
    }

    /// Those who come later wait.
    pub fn let_present_pass(&self) {
        self.arrivals().iter().for_each(|pid| fs::write(self.0.join(pid.to_string()), "pass").unwrap());
    }

    pub fn open(&self) {
        fs::write(self.0.join("open"), "").unwrap();
    }
}

/// Lines of a few words each. Some words are far more common than others, and some lines repeat.
pub fn prose(seed: u64, bytes: usize) -> String {
    let (mut random, mut text) = (fastrand::Rng::with_seed(seed), String::new());
    while text.len() < bytes {
        for _ in 0..random.usize(0..6) {
            let rarity = 1 << random.u32(0..14);
            text += &format!("{}{:x}", ["w", "W", "é"][random.usize(..3)], random.u32(..rarity));
            text += [" ", " ", "  ", "\t"][random.usize(..4)];
        }
        text.push('\n');
    }
    text
}

/// What `wordcount` should write, worked out in the plainest way.
pub fn word_counts(text: &[u8]) -> BTreeMap<&[u8], u64> {
    let mut counts = std::collections::HashMap::new();
    for word in text.split(|byte| b" \t\n\x0b\x0c\r".contains(byte)).filter(|word| !word.is_empty()) {
        *counts.entry(word).or_default() += 1;
    }
    counts.into_iter().collect()
}

pub fn count_lines<'a>(counts: impl IntoIterator<Item = (&'a [u8], u64)>) -> Vec<u8> {
    counts.into_iter().flat_map(|(word, count)| [word, format!("\t{count}\n").as_bytes()].concat()).collect()
}

pub fn sorted_lines(text: &[u8]) -> Vec<&[u8]> {
    let mut lines: Vec<_> = text.split_inclusive(|&byte| byte == b'\n').collect();
    lines.sort_unstable();
    lines
}
