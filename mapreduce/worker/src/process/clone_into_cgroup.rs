//! Starts a process right in a cgroup. Moving one there afterwards waits for the kernel's RCU, which takes far longer
//! than all the rest of starting a task. The C library has no wrapper for `clone3`, which alone can do this.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::os::fd::BorrowedFd;

use rustix::process::Pid;

pub type Entry = extern "C" fn(*mut c_void) -> c_int;

/// As `libc::clone`, with `SIGCHLD` for the signal. Returns `None` if no process was started, as where a container
/// forbids the call.
///
/// # Safety
///
/// As for `libc::clone`. The stack's end must be aligned to 16 bytes.
#[cfg(target_arch = "x86_64")]
pub unsafe fn clone_into_cgroup(
    cgroup: BorrowedFd<'_>,
    entry: Entry,
    stack: Range<*mut c_void>,
    flags: c_int,
    argument: *mut c_void,
) -> Option<Pid> {
    use std::os::fd::AsRawFd;

    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    let arguments = libc::clone_args {
        flags: u64::from(flags as u32) | CLONE_INTO_CGROUP,
        exit_signal: libc::SIGCHLD as u64,
        stack: stack.start as u64,
        stack_size: stack.end as u64 - stack.start as u64,
        cgroup: cgroup.as_raw_fd() as u64,
        // SAFETY: all the fields are numbers.
        ..unsafe { std::mem::zeroed() }
    };
    let returned: i64;
    // SAFETY: the parent only makes a system call, which changes the registers that are named. The child starts with
    // the same registers on the new stack, calls `entry` and exits, so it never leaves this block.
    unsafe {
        std::arch::asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "xor ebp, ebp",
            "mov rdi, r13",
            "call r12",
            "mov edi, eax",
            "mov eax, {exit}",
            "syscall",
            "ud2",
            "2:",
            exit = const libc::SYS_exit,
            inlateout("rax") libc::SYS_clone3 => returned,
            in("rdi") &raw const arguments,
            in("rsi") size_of_val(&arguments),
            in("r12") entry,
            in("r13") argument,
            out("rcx") _,
            out("r11") _,
        );
    }
    Pid::from_raw(returned.max(0) as i32)
}

/// On other processors, the process moves itself.
///
/// # Safety
///
/// It does nothing.
#[cfg(not(target_arch = "x86_64"))]
pub unsafe fn clone_into_cgroup(
    _: BorrowedFd<'_>,
    _: Entry,
    _: Range<*mut c_void>,
    _: c_int,
    _: *mut c_void,
) -> Option<Pid> {
    None
}
