//! Starts and stops the process of a daemon, from outside it.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use chunkmill_common::lock::FolderLock;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

/// How long a daemon may take to stop by itself, and then to die.
const GRACE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(5);

/// How a daemon that another command starts is tied to that command.
#[derive(Clone, Copy)]
pub enum Lifetime {
    /// It outlives the command and its terminal.
    Detached,
    /// It stops when the command ends, however that happens.
    Attached,
}

impl Lifetime {
    /// Called in the daemon's own process, as it starts.
    pub(crate) fn begin(self) -> std::io::Result<()> {
        if let Self::Attached = self {
            rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?;
        }
        rustix::process::setsid()?;
        Ok(())
    }
}

pub(crate) fn record_pid(folder: &Path) -> anyhow::Result<()> {
    // Written over the old one in place, which needs no free space: a node must start on a full disk.
    let path = folder.join("pid");
    let text = format!("{}\n", std::process::id());
    let write = || {
        let file = File::options().create(true).write(true).truncate(false).open(&path)?;
        std::os::unix::fs::FileExt::write_all_at(&file, text.as_bytes(), 0)?;
        file.set_len(text.len() as u64)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// A daemon that this process has started.
pub struct StartedDaemon {
    child: Child,
    log: PathBuf,
    log_start: u64,
}

impl StartedDaemon {
    /// Runs this program again as `command`, which is `master` or `node`.
    pub fn spawn(command: &str, folder: &Path, lifetime: Lifetime) -> anyhow::Result<Self> {
        Self::spawn_as(command, folder, lifetime, None)
    }

    /// As [`Self::spawn`], with the ids of another user and group if they are given.
    pub fn spawn_as(command: &str, folder: &Path, lifetime: Lifetime, ids: Option<(u32, u32)>) -> anyhow::Result<Self> {
        let log = folder.join("log");
        let file = File::options().create(true).append(true).open(&log);
        let file = file.with_context(|| format!("cannot write {}", log.display()))?;
        let log_start = file.metadata()?.len();
        let lifetime = match lifetime {
            Lifetime::Detached => "detached",
            Lifetime::Attached => "attached",
        };
        let mut program = Command::new(std::env::current_exe()?);
        if let Some((user, group)) = ids {
            program.uid(user).gid(group);
        }
        let child = program
            .args([command, "--lifetime", lifetime, "--dir"])
            .arg(folder)
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(file)
            .spawn()
            .with_context(|| format!("cannot start a {command} in {}", folder.display()))?;
        Ok(Self { child, log, log_start })
    }

    /// Waits for the line with which the daemon says that it serves.
    pub async fn ready(&mut self) -> anyhow::Result<()> {
        let stdout = self.child.stdout.as_mut().expect("it was started with a pipe");
        if stdout.read_u8().await.is_err() {
            self.child.wait().await?;
        }
        self.check_alive()
    }

    /// Fails if the daemon has ended, with the error that it logged.
    pub fn check_alive(&mut self) -> anyhow::Result<()> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        let mut log = File::open(&self.log)?;
        log.seek(SeekFrom::Start(self.log_start))?;
        let mut bytes = b"\n".to_vec();
        log.read_to_end(&mut bytes)?;
        Err(match String::from_utf8_lossy(&bytes).rsplit_once("\nerror: ") {
            Some((_, message)) => anyhow!("{}", message.trim_end()),
            None => anyhow!("it ended with {status}; see {}", self.log.display()),
        })
    }
}

/// Stops the daemon that holds the folder, if one does, and says whether one did.
pub async fn stop(folder: &Path) -> anyhow::Result<bool> {
    // A daemon records its pid just after it takes the lock.
    holds_within(GRACE / 5, || holder(folder).is_some() || !FolderLock::is_held(folder)).await;
    let Some(pid) = holder(folder) else {
        if FolderLock::is_held(folder) {
            bail!("{} is held by a process that its pid file does not name; stop that one yourself", folder.display());
        }
        return Ok(false);
    };
    // A stopped process acts on SIGTERM only once it continues.
    for signals in [&[Signal::TERM, Signal::CONT][..], &[Signal::KILL]] {
        for &signal in signals {
            // It may have ended since; the wait below tells.
            let _ = kill_process(pid, signal);
        }
        if holds_within(GRACE, || !FolderLock::is_held(folder)).await {
            return Ok(true);
        }
    }
    bail!("process {} in {} does not end even when killed; check its disk", pid.as_raw_pid(), folder.display())
}

/// The process that the pid file names, if it has the folder's lock open. After a crash, another process may have that
/// id.
fn holder(folder: &Path) -> Option<Pid> {
    let pid = fs::read_to_string(folder.join("pid")).ok()?.trim().parse().ok().filter(|&pid| pid > 0)?;
    let identity = |path: PathBuf| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let lock = identity(folder.join("lock"))?;
    let mut open_files = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten();
    open_files.any(|file| identity(file.path()) == Some(lock)).then(|| Pid::from_raw(pid))?
}

async fn holds_within(limit: Duration, condition: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        tokio::time::sleep(POLL).await;
    }
    true
}
