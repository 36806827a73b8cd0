//! One run of a program: before it starts, while it runs, and after it has ended.

use std::ffi::OsStr;
use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal};
use serde_json::Value;

use crate::{DEFAULT_TIMEOUT, poll};

/// A command that has not started yet.
#[must_use]
pub struct Run {
    command: Command,
    input: Option<Vec<u8>>,
}

impl Run {
    pub(crate) fn new(command: Command) -> Self {
        Self { command, input: None }
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn stdin(self, bytes: impl AsRef<[u8]>) -> Self {
        Self { input: Some(bytes.as_ref().to_vec()), ..self }
    }

    /// Starts the program. Unless input was given, standard input is a pipe that stays open until [`Running::wait`].
    pub fn spawn(mut self) -> Running {
        let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().unwrap());
        match self.input {
            Some(bytes) => {
                stdin.write_all(&bytes).and_then(|()| stdin.rewind()).unwrap();
                self.command.stdin(stdin)
            }
            None => self.command.stdin(Stdio::piped()),
        };
        self.command.stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
        let words = [self.command.get_program()].into_iter().chain(self.command.get_args());
        let line = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
        let child = self.command.spawn().unwrap_or_else(|error| panic!("cannot run {line}: {error}"));
        Running { child, line, stdout, stderr }
    }

    #[track_caller]
    pub fn outcome(self) -> Outcome {
        self.spawn().wait()
    }

    #[track_caller]
    pub fn succeeds(self) -> Outcome {
        self.outcome().expect(0, "")
    }

    /// Expects status 1 and a message that holds `reason`.
    #[track_caller]
    pub fn fails(self, reason: &str) -> Outcome {
        self.outcome().expect(1, reason)
    }

    /// Expects status 2 and a message that holds `reason`.
    #[track_caller]
    pub fn misused(self, reason: &str) -> Outcome {
        self.outcome().expect(2, reason)
    }

    /// Adds `--json` and expects success.
    #[track_caller]
    pub fn json(self) -> Value {
        self.args(["--json"]).succeeds().json()
    }
}

/// A program that has started. It is killed if it is dropped.
pub struct Running {
    child: Child,
    line: String,
    stdout: File,
    stderr: File,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// What it has written to standard output so far.
    pub fn printed(&self) -> String {
        // The program shares the file's position, so that must not move.
        let mut bytes = vec![0; self.stdout.metadata().unwrap().len() as usize];
        std::os::unix::fs::FileExt::read_exact_at(&self.stdout, &mut bytes, 0).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Writes to standard input, and so waits until the program has taken nearly all of it.
    pub fn feed(&mut self, bytes: impl AsRef<[u8]>) {
        self.child.stdin.as_mut().expect("standard input is a pipe").write_all(bytes.as_ref()).unwrap();
    }

    /// Ends standard input and waits for the program.
    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        drop(self.child.stdin.take());
        let status = poll(2 * DEFAULT_TIMEOUT, || self.child.try_wait().unwrap());
        let outcome = Outcome {
            status: status.and_then(|status| status.code()),
            stdout: contents(&mut self.stdout),
            stderr: String::from_utf8_lossy(&contents(&mut self.stderr)).into_owned(),
            line: self.line.clone(),
        };
        assert!(status.is_some(), "it does not end: {outcome:?}");
        outcome
    }
}

fn contents(file: &mut File) -> Vec<u8> {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
    bytes
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Outcome {
    /// None if a signal ended it.
    pub status: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
    line: String,
}

impl Outcome {
    /// Checks the exit status, and that standard error holds `message`.
    #[track_caller]
    pub fn expect(self, status: i32, message: &str) -> Self {
        let as_expected = self.status == Some(status) && self.stderr.contains(message);
        assert!(as_expected, "expected status {status} and the message {message:?} from {self:?}");
        self
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_slice(&self.stdout) {
            Ok(document) => document,
            Err(error) => panic!("the output is not one JSON document ({error}): {self:?}"),
        }
    }
}

impl fmt::Debug for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stdout = String::from_utf8_lossy(&self.stdout[..self.stdout.len().min(2000)]);
        write!(f, "{}\nstatus: {:?}\nstdout: {stdout}\nstderr: {}", self.line, self.status, self.stderr)
    }
}
