//! A thread that judges the system calls of one task which its filter cannot judge by their numbers alone.

pub mod attributes;
mod caller;
pub mod processes;

use std::ffi::c_long;
use std::io::{self, PipeWriter};
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::Pid;

use self::caller::Caller;
use super::view::View;

/// Once this is dropped, those calls fail for whatever is left of the task.
pub struct Supervisor {
    _hangs_up: PipeWriter,
}

impl Supervisor {
    pub fn start(listener: OwnedFd, task: Pid, view: View) -> io::Result<Self> {
        let (hang_up, _hangs_up) = io::pipe()?;
        std::thread::Builder::new().name("supervisor".to_owned()).spawn(move || {
            // What it does for the task, it does with no more rights than the task has.
            super::drop_capabilities()?;
            loop {
                let mut watched = [PollFd::new(&listener, PollFlags::IN), PollFd::new(&hang_up, PollFlags::IN)];
                rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, None))?;
                if !watched[0].revents().contains(PollFlags::IN) || !watched[1].revents().is_empty() {
                    return io::Result::Ok(());
                }
                answer_one(&listener, task, &view);
            }
        })?;
        Ok(Self { _hangs_up })
    }
}

/// The requests on the listener fail if the caller has been interrupted or killed, and then nobody waits for an answer.
fn answer_one(listener: &OwnedFd, task: Pid, view: &View) {
    // SAFETY: all zeroes is a valid notification, and is what the kernel asks for.
    let mut heard: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: this request fills in a value of that type.
    if unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut heard) } < 0 {
        return;
    }
    let (call, arguments) = (c_long::from(heard.data.nr), heard.data.args);
    let verdict = match processes::may_go_on(call, arguments, task) {
        // Only numbers were judged, which the caller cannot change meanwhile.
        Some(verdict) => verdict.map(|()| libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        // A path or a descriptor could be changed once it has been judged, so we make the call ourselves.
        None => attributes::carry_out(call, arguments, &Caller::new(listener, &heard), view).map(|()| 0),
    };
    let error = -verdict.err().map_or(0, Errno::raw_os_error);
    let answer = libc::seccomp_notif_resp { id: heard.id, val: 0, error, flags: verdict.unwrap_or(0) };
    // SAFETY: this request reads a value of that type.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer) };
}
