//! A thread that decides the system calls of one task that the seccomp filter cannot decide from their arguments alone.

pub mod attributes;
mod caller;
pub mod processes;

use std::ffi::c_long;
use std::io::{self, PipeWriter};
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::Pid;

use self::caller::CallingThread;
use super::view::View;

/// Once this is dropped, the supervised calls fail for any process that is left of the task.
pub struct Supervisor {
    _hangs_up: PipeWriter,
}

impl Supervisor {
    pub fn start(listener: OwnedFd, task: Pid, view: View) -> io::Result<Self> {
        let (hang_up, _hangs_up) = io::pipe()?;
        std::thread::Builder::new().name("supervisor".to_owned()).spawn(move || {
            // The thread makes calls on the task's behalf, so it must have no more rights than the task.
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
    let mut notification: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: this request fills in a value of that type.
    if unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut notification) } < 0 {
        return;
    }
    let (call, arguments) = (c_long::from(notification.data.nr), notification.data.args);
    let decision = match processes::check_target(call, arguments, task) {
        // Only integer arguments were checked, which the caller cannot change meanwhile.
        Some(decision) => decision.map(|()| libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        // The task could change a path or a descriptor after the check, so the supervisor makes the call itself.
        None => attributes::emulate(call, arguments, &CallingThread::new(listener, &notification), view).map(|()| 0),
    };
    let error = -decision.err().map_or(0, Errno::raw_os_error);
    let answer = libc::seccomp_notif_resp { id: notification.id, val: 0, error, flags: decision.unwrap_or(0) };
    // SAFETY: this request reads a value of that type.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer) };
}
