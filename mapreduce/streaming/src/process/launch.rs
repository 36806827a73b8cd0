//! Finds a script's program and starts it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{env, fmt, fs, io};

use chunkmill_job::Result;
use chunkmill_job::protocol::Fault;
use chunkmill_job::raw::spawn_child;
use rustix::io::Errno;
use rustix::process::Signal;

use super::{REPORTER_PREFIX, diagnosis};
use crate::shell::{Checked, FinalStatus, SHELL, ShellCall};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Mapper,
    Combiner,
    Reducer,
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
pub struct Launch {
    pub role: Role,
    pub invocation: Invocation,
    /// Added to the task's own environment.
    pub env: BTreeMap<String, String>,
    /// Starts the lines of standard error that hold counters and statuses. Without it, all are plain text.
    pub reporter_prefix: Option<String>,
    pub ignore_exit_status: bool,
}

impl Launch {
    pub fn new(role: Role, invocation: Invocation) -> Self {
        let reporter_prefix = Some(REPORTER_PREFIX.into());
        Self { role, invocation, env: BTreeMap::new(), reporter_prefix, ignore_exit_status: false }
    }

    /// Whether the script's output counts. SIGKILL is the machine's doing, so what it cuts short never does.
    pub(super) fn accepts(&self, status: ExitStatus) -> bool {
        status.success() || (self.ignore_exit_status && status.signal() != Some(Signal::KILL.as_raw()))
    }

    /// Also returns the checks of its pipelines, if it is a shell's command. They note failures in the file `notes`.
    pub(super) fn spawn(&self, notes: &str) -> Result<(Child, Option<Checked>)> {
        let (spawned, checked) = match &self.invocation {
            Invocation::Shell(command) => {
                let checked =
                    Checked::new(&self.for_shell(command), &ShellCall::plain(), FinalStatus::EmptyResult, notes);
                (self.start(Command::new(SHELL).arg("-c").arg(&checked.text)), Some(checked))
            }
            Invocation::Words(words) => {
                let mut words = words.clone();
                let checked = ShellCall::of(&words).filter(|_| !self.ignore_exit_status).map(|call| {
                    let checked = Checked::new(&words[call.index], &call, FinalStatus::Unchanged, notes);
                    words[call.index].clone_from(&checked.text);
                    checked
                });
                (self.spawn_words(&words[0], &words[1..]), checked)
            }
        };
        spawned.map(|child| (child, checked)).map_err(|error| {
            if let Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE) = Errno::from_io_error(&error) {
                return Fault::Machine(format!("{self} could not start: {error}")).into();
            }
            format!("{self} could not start: {}", diagnosis::could_not_start(self, &error)).into()
        })
    }

    /// Lets a shipped program be called by its bare name, which the shell would look for only on PATH.
    fn for_shell(&self, command: &str) -> String {
        let command = command.trim_start();
        let first = command.split_whitespace().next().unwrap_or_default();
        let shipped = !first.contains('/') && Path::new(first).is_file() && self.on_path(first).is_none();
        format!("{}{command}", if shipped { "./" } else { "" })
    }

    fn spawn_words(&self, first: &str, arguments: &[String]) -> io::Result<Child> {
        let program = self.locate(first).ok_or(io::ErrorKind::NotFound)?;
        if program.is_relative() && !is_executable(&program) {
            let mode = fs::metadata(&program)?.permissions().mode();
            fs::set_permissions(&program, fs::Permissions::from_mode(mode | 0o111))?;
        }
        match self.start(Command::new(&program).args(arguments)) {
            // A file with no `#!` line is a shell script, to Java as to a shell.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NOEXEC) => {
                self.start(Command::new(SHELL).arg(&program).args(arguments))
            }
            other => other,
        }
    }

    fn start(&self, command: &mut Command) -> io::Result<Child> {
        spawn_child(command.envs(&self.env).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()))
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

fn is_executable(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

impl fmt::Display for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = match self.role {
            Role::Mapper => "mapper",
            Role::Combiner => "combiner",
            Role::Reducer => "reducer",
        };
        let quoted = |word: &String| if word.contains(' ') { format!("'{word}'") } else { word.clone() };
        let command = match &self.invocation {
            Invocation::Shell(command) => command.clone(),
            Invocation::Words(words) => words.iter().map(quoted).collect::<Vec<_>>().join(" "),
        };
        write!(f, "the {role} {}", diagnosis::shown(&command))
    }
}
