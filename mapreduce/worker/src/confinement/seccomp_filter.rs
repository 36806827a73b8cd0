//! The seccomp filter: which system calls a task is refused, and which are passed to the supervisor.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_long};
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{BPF_ABS, BPF_JA, BPF_JGT, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
    sock_filter,
};

use super::landlock_rules::{GOVERNS_SIGNALS, GOVERNS_TRUNCATION};
use super::supervisor::{attributes, processes};
use crate::syscall::check;

/// This is `mseal`. Later calls look absent until someone has checked what they can do; `setxattrat` is the very next.
const LAST_KNOWN_CALL: u32 = 462;

/// Programs do without these when they are absent. A filter cannot see what `clone3` and io_uring are asked to do, and
/// keyrings belong to the whole account.
const ABSENT: &[c_long] =
    &[libc::SYS_clone3, libc::SYS_io_uring_setup, libc::SYS_add_key, libc::SYS_request_key, libc::SYS_keyctl];

/// Requests of `ioctl` that push input to a terminal, or that change a file through a descriptor for reading.
#[allow(clippy::unnecessary_cast, reason = "musl gives these another type")]
const REFUSED_IOCTLS: &[u64] = &[
    libc::TIOCSTI as u64,
    libc::TIOCLINUX as u64,
    libc::FS_IOC_SETFLAGS as u64,
    libc::FS_IOC_SETVERSION as u64,
    0x4008_6604, // EXT4_IOC_SETVERSION
    0x401c_5820, // FS_IOC_FSSETXATTR
    0x4080_6685, // FS_IOC_ENABLE_VERITY
    0x800c_6613, // FS_IOC_SET_ENCRYPTION_POLICY
];

// These name a process for the kernel to signal, in memory that a filter cannot read.
const F_SETOWN_EX: u64 = 15;
const FIOSETOWN: u64 = 0x8901;
const SIOCSPGRP: u64 = 0x8902;
const IOPRIO_WHO_PROCESS: u64 = 1;

/// A system call, with tests of its arguments that must all hold.
type Case = (c_long, Vec<(u8, SeccompCmpOp, u64)>);

#[derive(Default)]
struct Cases {
    absent: Vec<Case>,
    refused: Vec<Case>,
    supervised: Vec<Case>,
}

impl Cases {
    fn new(landlock: u32, has_pid_namespace: bool) -> Self {
        let always = |call: &c_long| (*call, Vec::new());
        let ioctl = |request: &u64| (libc::SYS_ioctl, vec![(1, Eq, *request)]);
        let new_user = libc::CLONE_NEWUSER as u64;
        let mut cases = Self::default();
        cases.absent.extend(ABSENT.iter().map(always));
        cases.refused.extend(REFUSED_IOCTLS.iter().map(ioctl));
        cases.refused.extend([
            // With mounts of its own, a task could give a file a path that misleads the supervisor.
            (libc::SYS_clone, vec![(0, MaskedEq(new_user), new_user)]),
            (libc::SYS_unshare, vec![(0, MaskedEq(new_user), new_user)]),
            (libc::SYS_setns, Vec::new()),
            // The other forms name a whole process group, or every process of a user.
            (libc::SYS_setpriority, vec![(0, Ne, libc::PRIO_PROCESS as u64)]),
            (libc::SYS_ioprio_set, vec![(0, Ne, IOPRIO_WHO_PROCESS)]),
        ]);
        cases.supervised.extend(attributes::CALLS.iter().map(always));

        if landlock < GOVERNS_TRUNCATION {
            cases.supervised.push(always(&libc::SYS_truncate));
            cases.absent.push(always(&libc::SYS_openat2));
            // `O_TRUNC` works even on a file that is not opened for writing.
            let (mask, truncate) = ((libc::O_ACCMODE | libc::O_TRUNC) as u64, libc::O_TRUNC as u64);
            for flags in [truncate, mask] {
                cases.refused.push((libc::SYS_openat, vec![(2, MaskedEq(mask), flags)]));
                #[cfg(target_arch = "x86_64")]
                cases.refused.push((libc::SYS_open, vec![(1, MaskedEq(mask), flags)]));
            }
        }

        let mut targeted = processes::LIMITING.to_vec();
        if landlock == 0 {
            targeted.extend(processes::TRACING);
        }
        if landlock < GOVERNS_SIGNALS {
            targeted.extend(processes::SIGNALLING);
        }
        for (call, argument) in targeted {
            let mut tests = Vec::from_iter((call == libc::SYS_fcntl).then_some((1, Eq, libc::F_SETOWN as u64)));
            if has_pid_namespace {
                // The only process there that is not the task's is the first.
                tests.push((argument, Eq, 1));
                cases.refused.push((call, tests));
            } else {
                tests.push((argument, Ne, 0));
                cases.supervised.push((call, tests));
            }
        }
        if landlock < GOVERNS_SIGNALS && !has_pid_namespace {
            cases.absent.extend([libc::SYS_pidfd_open, libc::SYS_pidfd_send_signal].iter().map(always));
            cases.refused.extend([FIOSETOWN, SIOCSPGRP].iter().map(ioctl));
            cases.refused.push((libc::SYS_fcntl, vec![(1, Eq, F_SETOWN_EX)]));
        }
        cases
    }
}

#[derive(Debug)]
pub struct SyscallFilter(BpfProgram);

impl SyscallFilter {
    /// `landlock` is the version of Landlock. What that version governs need not be filtered.
    pub fn new(landlock: u32, has_pid_namespace: bool) -> io::Result<Self> {
        let cases = Cases::new(landlock, has_pid_namespace);
        let error = |number: c_int| libc::SECCOMP_RET_ERRNO | number as u32;
        // The library has no test of a call's number but for equality. This one also stops the calls of the x32 ABI.
        let mut program = vec![
            instruction(BPF_LD | BPF_W | BPF_ABS, 0),
            sock_filter { jf: 1, ..instruction(BPF_JMP | BPF_JGT | BPF_K, LAST_KNOWN_CALL) },
            instruction(BPF_RET | BPF_K, error(libc::ENOSYS)),
        ];
        for (cases, answer) in [
            (cases.absent, error(libc::ENOSYS)),
            (cases.refused, error(libc::EPERM)),
            (cases.supervised, libc::SECCOMP_RET_USER_NOTIF),
        ] {
            program.extend(section(cases, answer).map_err(io::Error::other)?);
        }
        program.push(instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW));
        Ok(Self(program))
    }

    /// Makes system calls and nothing else. Returns the descriptor on which the supervisor is notified of calls.
    pub fn install(&self) -> io::Result<OwnedFd> {
        let program = libc::sock_fprog { len: self.0.len() as u16, filter: self.0.as_ptr().cast_mut().cast() };
        let install = |flags: libc::c_ulong| {
            // The last flag keeps older kernels from slowing the task down with mitigations that it did not have.
            let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
            // SAFETY: both crates lay an instruction out as the kernel does, which only reads the program.
            let listener = unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) };
            // SAFETY: the descriptor is new, so nothing else owns it.
            check(listener).map(|()| unsafe { OwnedFd::from_raw_fd(listener as c_int) })
        };
        // From Linux 5.19, a signal need not interrupt a call that the supervisor is carrying out.
        install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(0))
    }
}

/// Instructions that give one answer to these cases, and otherwise go on to whatever follows them. The library compiles
/// whole filters with one answer each, and does not know the answer that asks a supervisor.
fn section(cases: Vec<Case>, answer: u32) -> Result<BpfProgram, BackendError> {
    let mut rules = BTreeMap::<_, Vec<_>>::new();
    for (call, tests) in cases {
        let test = |(argument, op, value)| SeccompCondition::new(argument, SeccompCmpArgLen::Dword, op, value);
        let tests = tests.into_iter().map(test).collect::<Result<Vec<_>, _>>()?;
        rules.entry(call).or_default().extend((!tests.is_empty()).then(|| SeccompRule::new(tests)).transpose()?);
    }
    let filter =
        SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Log, std::env::consts::ARCH.try_into()?)?;
    let mut program = BpfProgram::try_from(filter)?;
    for (step, left) in program.iter_mut().rev().zip(0..).filter(|(step, _)| u32::from(step.code) == BPF_RET | BPF_K) {
        match step.k {
            libc::SECCOMP_RET_ALLOW => *step = instruction(BPF_JMP | BPF_JA, left),
            libc::SECCOMP_RET_LOG => step.k = answer,
            // A call of another architecture kills the process.
            _ => {}
        }
    }
    Ok(program)
}

fn instruction(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}
