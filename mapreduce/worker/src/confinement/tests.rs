//! Each test runs a task that tries many operations on files and processes that the test has set up, under every
//! combination of the confinement mechanisms that a machine may offer.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};

use super::*;
use crate::process::{Console, KernelLimits, TaskLaunch, TaskProcess, available_protection, reap, spawn};

const GPUS: [&str; 2] = ["devices/given", "devices/withheld"];
const PYTHON: &str = "/usr/bin/python3";
/// Runs each line of the file `tries` in a process of its own. The descriptor that a task is given is a replica's.
const DRIVER: &str = r#"
import ctypes, fcntl, multiprocessing, os, resource, signal, socket, struct, subprocess, sys, threading, time
top, other, replica = os.environ["TOP"], int(os.environ["OTHER"]), int(sys.argv[2])
libc = ctypes.CDLL(None, use_errno=True)
sys.excepthook = lambda kind, error, trace: print(repr(error), flush=True)
def sh(command): subprocess.run(command, shell=True, check=True)
def call(*arguments): assert libc.syscall(*map(ctypes.c_long, arguments)) >= 0, ctypes.get_errno()
def child(): return subprocess.Popen(["sleep", "9"], process_group=0, stdout=-3, stderr=-3).pid
for line in open("tries").readlines():
    if os.fork() == 0:
        exec(line)
        os._exit(0)
    print("outcome", os.wait()[1] == 0, flush=True)
"#;

/// A statement in Python, and whether it must succeed.
type Try = (String, bool);

fn all(succeed: bool, statements: &[&str]) -> Vec<Try> {
    statements.iter().map(|statement| (statement.to_string(), succeed)).collect()
}

fn in_shell(succeed: bool, commands: &[&str]) -> Vec<Try> {
    commands.iter().map(|command| (format!("sh({command:?})"), succeed)).collect()
}

/// With and without namespaces, each with today's Landlock and with the first.
fn machines() -> Vec<Protection> {
    let here = available_protection();
    if here.shortfall().is_some() || !Path::new(PYTHON).exists() {
        assert!(std::env::var_os("CI").is_none(), "CI needs Python, and a machine that can confine tasks");
        return Vec::new();
    }
    let with = |namespaces| [here.landlock, 1].map(|landlock| Protection { namespaces, landlock, seccomp: true });
    [Namespaces::All, Namespaces::None].into_iter().flat_map(with).collect()
}

/// A node's folder among other things, and a process that is not the task's.
struct Fixture {
    top: tempfile::TempDir,
    other: std::process::Child,
}

impl Fixture {
    fn under(parent: &str) -> Self {
        // The kernel itself guards a process that has more capabilities than the caller.
        let plain: &[_] = if rustix::process::geteuid().is_root() { &["--bounding-set=-all"] } else { &[] };
        let mut other = Command::new("setpriv");
        other.args(plain).args(["sh", "-c", "echo; exec cat"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut other = std::os::unix::process::CommandExt::process_group(&mut other, 0).spawn().unwrap();
        io::Read::read_exact(other.stdout.as_mut().unwrap(), &mut [0]).unwrap();
        let fixture = Self { top: tempfile::tempdir_in(parent).unwrap(), other };
        for folder in ["node/chunks", "node/work/other", "tools/disk", "shared", "devices"] {
            fs::create_dir_all(fixture.at(folder)).unwrap();
        }
        for file in ["node/key", "node/chunks/a", "tools/data", "tools/disk/b", "shared/old", "backup"] {
            fs::write(fixture.at(file), "text").unwrap();
        }
        for gpu in GPUS {
            fs::write(fixture.at(gpu), "").unwrap();
        }
        symlink(fixture.at("node"), fixture.at("link")).unwrap();
        symlink("tools", fixture.at("current")).unwrap();
        // Files are stamped by a coarse clock, and these must count as older than the task.
        let made = |path: &Path| path.metadata().unwrap().created().unwrap();
        while made(tempfile::tempdir_in(parent).unwrap().path()) <= made(&fixture.at("backup")) {}
        fs::create_dir_all(fixture.at("node/work/own/tmp")).unwrap();
        fixture
    }

    fn at(&self, path: &str) -> PathBuf {
        self.top.path().canonicalize().unwrap().join(path).components().collect()
    }

    fn confinement(&self, protection: Protection, scope: Scope) -> Confinement {
        let policy = ConfinementPolicy {
            readable: vec![self.at("current"), self.at("node/chunks"), self.at("missing")],
            writable: vec![self.at("shared"), self.at("devices")],
            gpus: GPUS.map(|gpu| self.at(gpu)).into(),
            hidden: vec![self.at("link"), self.at("tools/disk"), self.at("missing")],
            ..ConfinementPolicy::default()
        };
        let (own, tmp) = (vec![self.at("node/work/own")], Some(self.at("node/work/own/tmp")));
        Confinement {
            confiner: Arc::new(Confiner::new(policy, protection)),
            scope,
            own,
            packages: None,
            gpus: vec![self.at("devices/given")],
            tmp,
            program: self.at("node/program"),
        }
    }

    fn launch(&self, program: &str, confinement: Option<Confinement>) -> TaskLaunch {
        fs::write(self.at("node/program"), program).unwrap();
        fs::set_permissions(self.at("node/program"), fs::Permissions::from_mode(0o755)).unwrap();
        let (top, other) = (self.at("").into_os_string(), self.other.id().to_string().into());
        let env = vec![("TOP".into(), top), ("OTHER".into(), other), ("PATH".into(), "/usr/bin:/bin".into())];
        let (program, folder) = (self.at("node/program"), self.at("node/work/own"));
        TaskLaunch { program, folder, env, console: Console::Captured, confinement, limits: Default::default() }
    }

    #[track_caller]
    fn check(&self, mechanisms: Option<(Protection, Scope)>, tries: &[Try]) {
        fs::write(self.at("node/work/own/tries"), String::from_iter(tries.iter().map(|it| format!("{}\n", it.0))))
            .unwrap();
        let confinement = mechanisms.map(|(protection, scope)| self.confinement(protection, scope));
        let launch = self.launch(&format!("#!{PYTHON} -IS{DRIVER}"), confinement);
        let (replica, (reader, writer)) = (File::open(self.at("node/chunks/a")).unwrap(), io::pipe().unwrap());
        let spawned =
            crate::process::retry_while_text_busy(|| spawn(&launch, replica.as_fd(), writer.as_fd())).unwrap();
        drop(writer);
        let reading = std::thread::spawn(|| io::read_to_string(reader).unwrap());
        reap(spawned.pid);
        drop(spawned);
        let printed = reading.join().unwrap();
        let outcomes = Vec::from_iter(printed.split_inclusive("outcome ").skip(1).map(|rest| rest.starts_with("True")));
        let wrong =
            Vec::from_iter(tries.iter().zip(&outcomes).filter(|(it, outcome)| it.1 != **outcome).map(|it| it.0));
        assert!(
            wrong.is_empty() && outcomes.len() == tries.len(),
            "{printed}\n{mechanisms:?} got these wrong: {wrong:#?}"
        );
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        self.other.kill().and_then(|()| self.other.wait()).unwrap();
    }
}

fn never_the_node() -> Vec<Try> {
    let by_path = [
        "cat $TOP/node/key",
        "cat ../../key",
        "cat $TOP/link/key",
        "cat $TOP/node/chunks/a",
        "cat $TOP/tools/disk/b",
        "ln -s $TOP/node/key soft && cat soft",
        "ln $TOP/node/key hard",
        "ls $TOP/node/work/other",
        "rm $TOP/node/key",
        "mv $TOP/node $TOP/tools",
        "cat /proc/$OTHER/root$TOP/node/key",
        "cat /proc/$OTHER/environ",
        "unshare --user true",
    ];
    in_shell(false, &by_path)
}

#[test]
fn a_task_opens_only_the_gpus_that_it_was_given_even_in_a_writable_folder() {
    let given = in_shell(true, &["true <>$TOP/devices/given"]);
    let withheld = in_shell(false, &["cat $TOP/devices/withheld", "echo >$TOP/devices/withheld"]);
    let tries = [given, withheld].concat();
    for protection in machines() {
        for scope in [Scope::AllowList, Scope::Account] {
            Fixture::under("/var/tmp").check(Some((protection, scope)), &tries);
        }
    }
}

#[test]
fn a_task_has_the_system_its_own_folders_and_what_is_listed() {
    for protection in machines() {
        let is_private = protection.namespaces == Namespaces::All;
        let allowed = [
            "mkdir a && echo x >a/f && mv a/f a/g && cat a/g && rm -r a",
            "cat $TOP/current/data /etc/passwd /etc/resolv.conf /proc/cpuinfo && echo x >$TOP/shared/new",
            "ls /usr /sys /proc/self/fd && echo x >/dev/null && echo x >/dev/stdout && head -c1 /dev/urandom >bytes",
            "rm $(mktemp -p /tmp) $(mktemp -p /dev/shm)",
            "getent hosts localhost && id -un",
        ];
        let refused = ["cat $TOP/backup", "ls /home", "ls /run/lock", "cat /etc/shadow", "touch $TOP/tools/new"];
        let reopened = [
            "open(f'/proc/self/fd/{replica}', 'a')",
            "os.truncate(f'/proc/self/fd/{replica}', 0)",
            "os.open(f'/proc/self/fd/{replica}', os.O_TRUNC)",
            "os.truncate(top + '/tools/data', 0)",
            "os.open(top + '/tools/data', os.O_TRUNC)",
        ];
        let in_python = [
            "with multiprocessing.Pool(2) as pool: assert pool.map(abs, [-1]) == [1]",
            "with multiprocessing.Manager() as manager: assert list(manager.list([1])) == [1]",
            "import ssl; assert ssl.create_default_context().get_ca_certs()",
            "assert os.read(replica, 4) == b'text'",
            "open('long', 'w').close(); os.truncate('long', 5); assert os.path.getsize('long') == 5",
        ];
        let (tmp, shm) = (tempfile::tempdir_in("/tmp").unwrap(), tempfile::tempdir_in("/dev/shm").unwrap());
        let shared = [&tmp, &shm].map(|folder| (format!("os.listdir({:?})", folder.path()), !is_private));
        let tries = [
            in_shell(true, &allowed),
            all(true, &in_python),
            in_shell(false, &refused),
            all(false, &reopened),
            never_the_node(),
            shared.into(),
            all(is_private, &["os.openpty()", "assert sum(name.isdigit() for name in os.listdir('/proc')) <= 3"]),
        ];
        let fixture = Fixture::under(if is_private { "/tmp" } else { "/var/tmp" });
        fixture.check(Some((protection, Scope::AllowList)), &tries.concat());
        assert_eq!(fs::read_to_string(fixture.at("node/chunks/a")).unwrap(), "text");
    }
}

#[test]
fn on_a_local_cluster_an_administrator_has_the_account_but_for_the_hidden_folders() {
    for (protection, parent) in machines().into_iter().flat_map(|it| [(it, "/tmp"), (it, "/var/tmp")]) {
        let is_mounted = protection.namespaces == Namespaces::All;
        let tries = [
            in_shell(true, &["cat $TOP/backup $TOP/tools/data && echo x >$TOP/backup && touch $TOP/shared/new"]),
            in_shell(is_mounted, &["ls $TOP"]),
            in_shell(is_mounted || parent != "/tmp", &["rm $(mktemp -p /tmp)"]),
            in_shell(false, &["touch $TOP/node/new", "mv $TOP $TOP-moved", "echo 500 >/proc/$OTHER/oom_score_adj"]),
            never_the_node(),
        ];
        Fixture::under(parent).check(Some((protection, Scope::Account)), &tries.concat());
    }
}

/// Every tier and scope, and a machine that has seccomp alone.
fn all_mechanisms() -> impl Iterator<Item = (Protection, Scope)> {
    let mut machines = machines();
    machines.extend(machines.first().map(|_| Protection { seccomp: true, ..Protection::NONE }));
    machines.into_iter().flat_map(|it| [(it, Scope::AllowList), (it, Scope::Account)])
}

#[test]
fn a_task_signals_traces_and_limits_only_its_own_processes() {
    let actions = [
        "os.kill(pid, 0)".to_owned(),
        "os.killpg(pid, 0)".to_owned(),
        format!("call({}, pid, 0)", libc::SYS_tkill),
        format!("call({}, pid, pid, 0)", libc::SYS_tgkill),
        "assert libc.sigqueue(pid, 0, None) == 0".to_owned(),
        "resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))".to_owned(),
        "os.setpriority(os.PRIO_PROCESS, pid, 19)".to_owned(),
        "os.sched_setaffinity(pid, os.sched_getaffinity(0))".to_owned(),
        "os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0))".to_owned(),
        "os.sched_setparam(pid, os.sched_param(0))".to_owned(),
        format!("call({}, 1, pid, 3 << 13)", libc::SYS_ioprio_set),
        // With Yama, the kernel refuses this for other processes anyway.
        format!("call({}, {}, pid, 0, 0)", libc::SYS_ptrace, libc::PTRACE_SEIZE),
    ];
    let of_other = |succeed| Vec::from_iter(actions.iter().map(|action| (format!("pid = other; {action}"), succeed)));
    let of_own =
        Vec::from_iter(actions.iter().map(|action| (format!("pid = child(); {action}; os.kill(pid, 9)"), true)));
    let sigio = "r, w = os.pipe(); fcntl.fcntl(r, 10, 9); fcntl.fcntl(r, fcntl.F_SETFL, os.O_ASYNC)";
    let indirect = [
        "signal.pidfd_send_signal(os.pidfd_open(other), 0)",
        "signal.pidfd_send_signal(os.open(f'/proc/{other}', 0), 0)",
        "os.setpriority(os.PRIO_PGRP, other, 19)",
    ];
    // Whether these fail or do nothing, the other process must live.
    let quiet = [
        "fcntl.fcntl(r, fcntl.F_SETOWN, other); os.write(w, b'x')",
        "fcntl.fcntl(r, 15, struct.pack('ii', 1, other)); os.write(w, b'x')",
    ];
    let quiet = quiet.map(|action| (format!("{sigio}; exec('try: ' + {action:?} + '\\nexcept OSError: pass')"), true));
    let threads = "t = threading.Thread(target=time.sleep, args=[9]); t.start(); os.sched_setaffinity(t.native_id, os.sched_getaffinity(0))";
    for mechanisms in all_mechanisms() {
        let mut fixture = Fixture::under("/var/tmp");
        let tries = [of_own.clone(), all(true, &[threads]), of_other(false), all(false, &indirect), quiet.to_vec()];
        fixture.check(Some(mechanisms), &tries.concat());
        fixture.other.stdin.take();
        assert_eq!(fixture.other.wait().unwrap().signal(), None, "{mechanisms:?}");
    }
    if all_mechanisms().next().is_some() {
        let mut unconfined = Fixture::under("/var/tmp");
        unconfined.check(None, &[&of_other(true)[..actions.len() - 1], &all(true, &indirect), &quiet[..1]].concat());
        assert_eq!(unconfined.other.wait().unwrap().signal(), Some(libc::SIGKILL));
    }
}

#[test]
fn a_task_changes_modes_owners_times_and_attributes_only_of_its_own_files() {
    let changes = [
        "os.chmod(file, 0o604); assert os.stat(file).st_mode & 0o777 == 0o604",
        "os.chown(file, -1, os.getgid())",
        "os.utime(file, ns=(1, 2_000_000_003)); assert os.stat(file).st_mtime_ns == 2_000_000_003",
        "os.setxattr(file, 'user.a', b'b'); assert os.getxattr(file, 'user.a') == b'b'; os.removexattr(file, 'user.a')",
    ];
    let tries = |succeed, files: &[&str]| {
        let each = |file| changes.map(|change| (format!("file = {file}; {change}"), succeed));
        Vec::from_iter(files.iter().flat_map(each))
    };
    let own =
        ["'tries'", "os.getcwd() + '/../own/tries'", "os.open('tries', 0)", "f'/proc/self/fd/{os.open(\"tries\", 0)}'"];
    let new = "(open(top + '/shared/new', 'w').name)";
    let others = ["top + '/tools/data'", "top + '/shared/old'", "'out'", "replica", "f'/proc/self/fd/{replica}'"];
    let tools =
        "ln -s $TOP/shared/old out && touch -h out $TOP/shared/old && mkdir d && cp -p tries d && tar c d | tar x -C d";
    for mechanisms in all_mechanisms() {
        let flags = format!(
            "fcntl.ioctl(replica, {0}, fcntl.ioctl(replica, {1}, bytes(8)))",
            libc::FS_IOC_SETFLAGS,
            libc::FS_IOC_GETFLAGS
        );
        let all = [
            in_shell(true, &[tools]),
            tries(true, &own),
            tries(true, &[new]),
            tries(false, &others),
            vec![(flags, false)],
        ];
        let fixture = Fixture::under("/var/tmp");
        let modes = || {
            ["tools/data", "shared/old", "node/chunks/a"].map(|file| fixture.at(file).metadata().unwrap().permissions())
        };
        let before = modes();
        fixture.check(Some(mechanisms), &all.concat());
        assert_eq!(modes(), before);
    }
    if all_mechanisms().next().is_some() {
        Fixture::under("/var/tmp").check(None, &[in_shell(true, &[tools]), tries(true, &others)].concat());
    }
}

#[test]
fn in_a_pid_namespace_a_task_keeps_its_status_and_leaves_no_process_behind() {
    let Some(&protection) = machines().first() else { return };
    for (end, code, signal) in
        [("exit 7", Some(7), None), ("kill -TERM $$", None, Some(15)), ("kill -9 $$", None, Some(9))]
    {
        let fixture = Fixture::under("/var/tmp");
        let program = format!("#!/bin/sh\nexec 9>lock; flock 9; setsid sleep 1000 &\n{end}\n");
        let launch = fixture.launch(&program, Some(fixture.confinement(protection, Scope::AllowList)));
        let mut process = TaskProcess::spawn(&launch, Arc::default()).unwrap();
        let ended = rustix::process::WaitIdOptions::EXITED | rustix::process::WaitIdOptions::NOWAIT;
        rustix::process::waitid(rustix::process::WaitId::Pid(process.pid()), ended).unwrap();
        let lock = File::open(fixture.at("node/work/own/lock")).unwrap();
        assert!(lock.try_lock().is_err());
        let exit = process.kill();
        assert_eq!((exit.status.code(), exit.status.signal()), (code, signal));
        assert!(exit.peak_bytes > 0 && lock.try_lock().is_ok());
    }
}

#[test]
fn a_refusal_names_the_setting_that_allows_the_path() {
    let fixture = Fixture::under("/var/tmp");
    let protection = Protection { namespaces: Namespaces::All, ..Protection::NONE };
    let said = |error: &str| hint(&fixture.confinement(protection, Scope::AllowList), error).unwrap_or_default();
    let (data, key) = (fixture.at("tools/data").display().to_string(), fixture.at("node/key").display().to_string());
    for (error, expected) in [
        (
            "/bin/sh: 1: /home/ada/venv/bin/python: not found",
            "do not see /home/ada/venv/bin/python. An administrator can add it to task-read",
        ),
        ("FileNotFoundError: [Errno 2] No such file or directory: '/tmp/a'", "a /tmp of its own"),
        (&format!("sh: 1: cannot create {data}: Read-only file system"), "add it to task-write"),
        (&format!("cat: {key}: No such file or directory"), "no setting"),
        ("the command uv was not found on this node's PATH", "task-read"),
    ] {
        assert!(said(error).contains(expected), "{error}: {}", said(error));
    }
    for error in ["/bin/sh: 1: a.txt: Permission denied", "cat: /usr/none: No such file or directory", "Input: /logs/a"]
    {
        assert_eq!(said(error), "");
    }
}

#[test]
fn the_kernel_refuses_a_task_more_processes_than_its_limit_and_kills_it_first() {
    const FORKER: &str = "
import os, time
started = 0
try:
    while started < 600:
        if os.fork() == 0:
            time.sleep(60)
            os._exit(0)
        started += 1
except BlockingIOError:
    print('refused', started >= 40, open('/proc/self/oom_score_adj').read(), flush=True)
os._exit(0)
";
    let protection = available_protection();
    let limits = KernelLimits { task_processes: Some(50), dies_first: true, ..KernelLimits::default() };
    if protection.shortfall().is_some() || !Path::new(PYTHON).exists() || !KernelLimits::counts_apart_here() {
        return eprintln!("skipped: this kernel cannot count one task's processes");
    }
    let machines_pid_max = fs::read("/proc/sys/kernel/pid_max").unwrap();
    let fixture = Fixture::under("/var/tmp");
    let launch =
        fixture.launch(&format!("#!{PYTHON} -IS{FORKER}"), Some(fixture.confinement(protection, Scope::AllowList)));
    let (launch, (reader, writer)) = (TaskLaunch { limits, ..launch }, io::pipe().unwrap());
    let spawned = crate::process::retry_while_text_busy(|| spawn(&launch, reader.as_fd(), writer.as_fd())).unwrap();
    reap(spawned.pid);
    drop((spawned, writer));
    assert_eq!(io::read_to_string(reader).unwrap().trim(), "refused True 1000");
    assert_eq!(fs::read("/proc/sys/kernel/pid_max").unwrap(), machines_pid_max);
}

#[test]
fn a_node_that_lacks_any_mechanism_refuses_users_unless_it_is_told_otherwise() {
    let full = Protection { namespaces: Namespaces::All, landlock: 1, seccomp: true };
    let refuses = |protection, allow_unconfined| {
        Confiner::new(ConfinementPolicy { allow_unconfined, ..ConfinementPolicy::default() }, protection)
            .refuses_users()
    };
    assert!(!refuses(full, false));
    for lacking in [
        Protection { namespaces: Namespaces::Mount, ..full },
        Protection { landlock: 0, ..full },
        Protection { seccomp: false, ..full },
    ] {
        assert!(refuses(lacking, false) && !refuses(lacking, true));
    }
}
