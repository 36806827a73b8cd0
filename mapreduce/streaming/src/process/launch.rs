//! A script, how it is to be run, and where its program is.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::{env, fmt, fs};

use rustix::process::Signal;

use super::reporter::DEFAULT_PREFIX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScriptRole {
    Mapper,
    Combiner,
    Reducer,
    EachFile,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Invocation {
    /// A command for `sh -c`.
    Shell(String),
    /// A program and its arguments, as Hadoop runs them. Never empty.
    Words(Vec<String>),
}

/// A script and how to run it. Its working folder is the task's.
#[derive(Clone, Debug)]
pub struct ScriptCommand {
    pub role: ScriptRole,
    pub invocation: Invocation,
    /// Added to the task's own environment.
    pub env: BTreeMap<String, String>,
    /// The prefix of the lines of standard error that report counters and statuses. If absent, all
    /// lines are plain text.
    pub reporter_prefix: Option<String>,
    pub ignore_exit_status: bool,
    pub redirections: Redirections,
    /// What messages call the command, if the user wrote it differently.
    pub as_written: Option<String>,
}

/// Files that a script reads and prints to, in place of pipes.
#[derive(Clone, Debug, Default)]
pub struct Redirections {
    pub input: Option<PathBuf>,
    pub output: Option<PathBuf>,
}

impl ScriptCommand {
    pub fn new(role: ScriptRole, invocation: Invocation) -> Self {
        let reporter_prefix = Some(DEFAULT_PREFIX.into());
        let (env, redirections, as_written) = Default::default();
        Self { role, invocation, env, reporter_prefix, ignore_exit_status: false, redirections, as_written }
    }

    /// Whether the script counts as successful. SIGKILL comes from the machine, so it is a failure even if the job
    /// ignores exit statuses.
    pub(super) fn accepts(&self, status: ExitStatus) -> bool {
        status.success() || (self.ignore_exit_status && status.signal() != Some(Signal::KILL.as_raw()))
    }

    /// The file that a command's first word names: in the task's folder, else on PATH.
    pub(super) fn locate(&self, word: &str) -> Option<PathBuf> {
        let here = Path::new(".").join(word);
        if here.is_file() { Some(here) } else { self.on_path(word) }
    }

    pub(super) fn on_path(&self, word: &str) -> Option<PathBuf> {
        let paths = self.env.get("PATH").map(OsString::from).into_iter().chain(env::var_os("PATH"));
        paths
            .filter(|_| !word.contains('/'))
            .find_map(|path| env::split_paths(&path).map(|folder| folder.join(word)).find(|file| is_executable(file)))
    }
}

pub(super) fn is_executable(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

impl fmt::Display for ScriptCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = match self.role {
            ScriptRole::Mapper => "mapper",
            ScriptRole::Combiner => "combiner",
            ScriptRole::Reducer => "reducer",
            ScriptRole::EachFile => "command",
        };
        let quoted = |word: &String| if word.contains(' ') { format!("'{word}'") } else { word.clone() };
        let command = match &self.invocation {
            Invocation::Shell(command) => command.clone(),
            Invocation::Words(words) => words.iter().map(quoted).collect::<Vec<_>>().join(" "),
        };
        write!(f, "the {role} {}", shown(self.as_written.as_ref().unwrap_or(&command)))
    }
}

/// A command as a message quotes it.
pub(super) fn shown(command: &str) -> String {
    const SHOWN_BYTES: usize = 200;
    let start = &command[..command.floor_char_boundary(SHOWN_BYTES)];
    format!("`{start}{}`", if start.len() < command.len() { "..." } else { "" })
}
