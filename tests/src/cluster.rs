//! A local cluster of real processes, with helpers that inject faults and query its state.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use chunkmill_common::lock::FolderLock;
use rustix::process::{Pid, Signal};
use serde::Deserialize;
use serde_json::Value;

use crate::{Sandbox, program, wait_until};

/// Of a test's cluster, unless its options say otherwise.
pub const CHUNK_BYTES: usize = 64 << 10;
const LOG_LINES_SHOWN: usize = 25;

pub struct Cluster {
    sandbox: Sandbox,
    folder: PathBuf,
}

/// One line of `dfs locate`.
#[derive(Debug, Deserialize)]
pub struct Located {
    pub chunk: String,
    pub offset: u64,
    pub length: u64,
    pub nodes: Vec<String>,
}

impl Cluster {
    /// `options` are those of `chunkmill local up`.
    #[track_caller]
    pub fn start(options: &str) -> Self {
        let mut sandbox = Sandbox::new();
        let folder = sandbox.root.join("cluster");
        sandbox.cluster = Some(folder.clone());
        let cluster = Self { sandbox, folder };
        let chunk_size = format!("chunk-size={CHUNK_BYTES}");
        cluster.chunkmill(["local", "up", "--set", &chunk_size]).args(options.split_whitespace()).succeeds();
        cluster
    }

    /// Starts every process that is down, and waits until all have joined.
    #[track_caller]
    pub fn up(&self) {
        self.chunkmill(["local", "up"]).succeeds();
    }

    #[track_caller]
    pub fn down(&self) {
        self.chunkmill(["local", "down"]).succeeds();
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn member_folder(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// The names of the masters, then of the nodes.
    pub fn members(&self) -> Vec<String> {
        let folders = files_in(&self.folder).into_iter().filter(|folder| folder.join("daemon.toml").exists());
        folders.map(|folder| folder.file_name().unwrap().to_str().unwrap().to_owned()).collect()
    }

    /// Adds lines to the `[node]` table of a node's `daemon.toml`. They apply when it next starts.
    pub fn configure(&self, node: &str, lines: &str) {
        let file = self.member_folder(node).join("daemon.toml");
        fs::write(&file, fs::read_to_string(&file).unwrap().replace("[node]", &format!("[node]\n{lines}"))).unwrap();
    }

    /// Adds a user who may write everywhere. Commands act as that user with `--cluster NAME`.
    #[track_caller]
    pub fn add_user(&self, name: &str) {
        let token = self.chunkmill(["invite", "--role", "user", "--name", name, "--write", "/"]).succeeds().text();
        self.chunkmill(["join", token.trim(), "--dir", name]).succeeds();
    }

    /// The paths of a node's replica files. Each is named after its chunk.
    pub fn replica_files(&self, node: &str) -> Vec<PathBuf> {
        files_in(&self.member_folder(node).join("chunks"))
    }

    pub fn replica_file(&self, node: &str, chunk: &str) -> PathBuf {
        self.member_folder(node).join("chunks").join(chunk)
    }

    /// How many replica files all nodes have together.
    pub fn replica_count(&self) -> usize {
        self.members().iter().map(|name| self.replica_files(name).len()).sum()
    }

    pub fn log(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.member_folder(name).join("log")).unwrap_or_default()).into_owned()
    }

    pub fn is_running(&self, name: &str) -> bool {
        FolderLock::is_held(self.member_folder(name))
    }

    #[track_caller]
    pub fn pid(&self, name: &str) -> u32 {
        assert!(self.is_running(name), "{name} is not running");
        fs::read_to_string(self.member_folder(name).join("pid")).unwrap().trim().parse().unwrap()
    }

    #[track_caller]
    pub fn signal(&self, name: &str, signal: Signal) {
        rustix::process::kill_process(Pid::from_raw(self.pid(name) as i32).unwrap(), signal).unwrap();
    }

    /// `kill -9`. Returns when the process is gone.
    #[track_caller]
    pub fn kill(&self, name: &str) {
        self.signal(name, Signal::KILL);
        wait_until("the killed process is gone", || !self.is_running(name));
    }

    /// Kills all running processes, at nearly the same instant.
    pub fn kill_all(&self) {
        let running: Vec<_> = self.members().into_iter().filter(|name| self.is_running(name)).collect();
        running.iter().for_each(|name| self.signal(name, Signal::KILL));
        wait_until("the killed processes are gone", || !running.iter().any(|name| self.is_running(name)));
    }

    #[track_caller]
    pub fn pause(&self, name: &str) {
        self.signal(name, Signal::STOP);
    }

    #[track_caller]
    pub fn resume(&self, name: &str) {
        self.signal(name, Signal::CONT);
    }

    /// Starts this one process. It serves when this returns, but may not have joined yet.
    #[track_caller]
    pub fn restart(&self, name: &str) {
        self.restart_under(&[""; 0], name);
    }

    /// As [`Self::restart`], through a command such as `strace`.
    #[track_caller]
    pub fn restart_under(&self, wrapper: &[impl AsRef<OsStr>], name: &str) {
        let folder = self.member_folder(name);
        let log = File::options().append(true).create(true).open(folder.join("log")).unwrap();
        let mut command = self.command(wrapper, program("chunkmill").as_ref());
        command.args([name.split('-').next().unwrap(), "--lifetime", "detached", "--dir"]).arg(folder);
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let serves = child.stdout.take().unwrap().read_exact(&mut [0]).is_ok();
        std::thread::spawn(move || child.wait());
        assert!(serves, "{name} did not start");
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.chunkmill(["status"]).json()
    }

    #[track_caller]
    pub fn leader(&self) -> String {
        self.status()["leader"].as_str().unwrap().to_owned()
    }

    /// `up` or `dead`, as the leader sees it.
    #[track_caller]
    pub fn state_of(&self, node: &str) -> String {
        let status = self.status();
        let node = status["nodes"].as_array().unwrap().iter().find(|listed| listed["name"] == node).unwrap();
        node["state"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn wait_until_healthy(&self) {
        wait_until("every file is whole and fully replicated", || self.dfs(["fsck"]).outcome().status == Some(0));
    }

    #[track_caller]
    pub fn put(&self, path: &str, bytes: impl AsRef<[u8]>) {
        self.dfs(["put", "-", path]).stdin(bytes).succeeds();
    }

    #[track_caller]
    pub fn cat(&self, pattern: &str) -> Vec<u8> {
        self.dfs(["cat", pattern]).succeeds().stdout
    }

    #[track_caller]
    pub fn ls(&self, pattern: &str) -> Vec<String> {
        let listing = self.dfs(["ls", pattern]).json();
        listing.as_array().unwrap().iter().map(|entry| entry["path"].as_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    pub fn exists(&self, path: &str) -> bool {
        let outcome = self.dfs(["test", "-e", path]).outcome();
        assert!(outcome.stderr.is_empty(), "{outcome:?}");
        outcome.status == Some(0)
    }

    #[track_caller]
    pub fn locate(&self, path: &str) -> Vec<Located> {
        serde_json::from_value(self.dfs(["locate", path]).json()).unwrap()
    }
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|file| file.path()).collect();
    files.sort();
    files
}

impl Deref for Cluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut Sandbox {
        &mut self.sandbox
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for name in self.members() {
                let log = self.log(&name);
                let lines: Vec<_> = log.lines().collect();
                println!("--- {name}\n{}", lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n"));
            }
        }
    }
}
