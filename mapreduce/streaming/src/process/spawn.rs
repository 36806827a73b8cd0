//! Starts a script's process.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{fs, io};

use chunkmill_task::error::Result;
use chunkmill_task::protocol::Fault;
use chunkmill_task::runtime::spawn_child;
use rustix::io::Errno;

use super::diagnosis;
use super::launch::{Invocation, Redirections, ScriptCommand, is_executable};
use crate::shell::{FinalStatus, InstrumentedCommand, SHELL, ShellCall};

impl ScriptCommand {
    /// Starts the script. If it is a shell command, this also returns the checks that were added to its pipelines.
    /// Those write their failures to the file `notes`.
    pub(super) fn spawn(&self, notes: &str) -> Result<(Child, Option<InstrumentedCommand>)> {
        let (spawned, checked) = match &self.invocation {
            Invocation::Shell(command) => {
                let checked = InstrumentedCommand::new(
                    &self.for_shell(command),
                    &ShellCall::plain(),
                    FinalStatus::EmptyResult,
                    notes,
                );
                (self.start(Command::new(SHELL).arg("-c").arg(&checked.text)), Some(checked))
            }
            Invocation::Words(words) => {
                let mut words = words.clone();
                let checked = ShellCall::of(&words).filter(|_| !self.ignore_exit_status).map(|call| {
                    let checked = InstrumentedCommand::new(&words[call.index], &call, FinalStatus::Unchanged, notes);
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
            // Java, like a shell, runs a file with no `#!` line as a shell script.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NOEXEC) => {
                self.start(Command::new(SHELL).arg(&program).args(arguments))
            }
            other => other,
        }
    }

    fn start(&self, command: &mut Command) -> io::Result<Child> {
        let Redirections { input, output } = &self.redirections;
        command.stdin(input.as_ref().map_or_else(|| Ok(Stdio::piped()), |path| File::open(path).map(Stdio::from))?);
        command.stdout(output.as_ref().map_or_else(|| Ok(Stdio::piped()), |path| File::create(path).map(Stdio::from))?);
        spawn_child(command.envs(&self.env).stderr(Stdio::piped()))
    }
}
