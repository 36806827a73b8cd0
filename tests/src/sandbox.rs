//! A temporary working folder and home in which the programs run, and which is cleared however the test ends.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::{Run, program, programs};

/// The clean-up script. It waits for its standard input to end, which happens even if the test is killed. A `local up`
/// may then still hold a cluster's lock, hence the retries.
const REAPER: &str = r#"
read _
find "$1" -name local.toml | while read -r file; do
    for try in 1 2 3 4 5 6 7 8 9; do "$0" local down --dir "${file%/*}" && break; sleep 1; done
done
find "$1" -name daemon.toml | while read -r file; do
    [ -e "${file%/*}/../local.toml" ] || for role in master node; do "$0" $role --stop --dir "${file%/*}"; done
done
rm -rf "$1"
"#;

pub struct Sandbox {
    pub(crate) root: PathBuf,
    pub(crate) cluster: Option<PathBuf>,
    wrapper: Vec<OsString>,
    reaper: Child,
}

impl Default for Sandbox {
    fn default() -> Self {
        Self::new()
    }
}

impl Sandbox {
    pub fn new() -> Self {
        let mut reaper = Command::new("sh");
        reaper.args(["-c", REAPER]).arg(program("chunkmill"));
        let root = tempfile::Builder::new().prefix("chunkmill-test-").tempdir().unwrap().keep().canonicalize().unwrap();
        // The clean-up script runs in a process group of its own, where Ctrl-C does not reach it.
        reaper.arg(&root).process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let sandbox = Self { reaper: reaper.spawn().unwrap(), root, cluster: None, wrapper: Vec::new() };
        for name in ["work", "home", "tmp"] {
            fs::create_dir(sandbox.root.join(name)).unwrap();
        }
        sandbox
    }

    /// A path in the folder in which the programs run.
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root.join("work").join(relative)
    }

    /// What the programs are given as `TMPDIR`.
    pub fn temporary_folder(&self) -> PathBuf {
        self.root.join("tmp")
    }

    /// Writes a file, and makes its parent folders.
    pub fn write(&self, relative: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, bytes)).unwrap();
        path
    }

    #[track_caller]
    pub fn read(&self, relative: impl AsRef<Path>) -> Vec<u8> {
        fs::read(self.path(relative)).unwrap()
    }

    pub fn chunkmill(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Run {
        self.run(program("chunkmill")).args(arguments)
    }

    pub fn dfs(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Run {
        self.run(program("dfs")).args(arguments)
    }

    pub fn mapreduce(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Run {
        self.run(program("mapreduce")).args(arguments)
    }

    /// A shell script that finds the programs on its `PATH`.
    pub fn sh(&self, script: &str) -> Run {
        self.run("sh").args(["-c", script])
    }

    pub fn run(&self, executable: impl AsRef<OsStr>) -> Run {
        Run::new(self.command(&self.wrapper, executable.as_ref()))
    }

    /// From now on, every program is started through this command, such as `nsenter`.
    pub fn run_under(&mut self, wrapper: impl IntoIterator<Item = impl Into<OsString>>) {
        self.wrapper = wrapper.into_iter().map(Into::into).collect();
    }

    pub(crate) fn command(&self, wrapper: &[impl AsRef<OsStr>], executable: &OsStr) -> Command {
        let mut words = wrapper.iter().map(AsRef::as_ref).chain([executable]);
        let mut command = Command::new(words.next().unwrap());
        let usual = std::env::var_os("PATH").unwrap_or_default();
        let path = [programs::folder().to_owned()].into_iter().chain(std::env::split_paths(&usual));
        command.args(words).current_dir(self.path("")).env("PATH", std::env::join_paths(path).unwrap());
        command.env("HOME", self.root.join("home")).env("TMPDIR", self.temporary_folder());
        command.env_remove("XDG_DATA_HOME").env_remove("XDG_CACHE_HOME").env_remove("CHUNKMILL_CLUSTER");
        // No test may reach the developer's own S3.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"AWS_")) {
            command.env_remove(name);
        }
        command.envs(self.cluster.iter().map(|folder| ("CHUNKMILL_CLUSTER", folder)));
        command
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        drop(self.reaper.stdin.take());
        let _ = self.reaper.wait();
    }
}
