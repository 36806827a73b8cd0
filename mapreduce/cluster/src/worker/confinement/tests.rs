use std::os::fd::AsFd;
use std::os::unix::fs::{PermissionsExt, symlink};

use rustix::process::WaitOptions;

use super::*;
use crate::worker::process::{Console, Launch};
use crate::worker::spawn::spawn;

/// Each is run in the task's own folder, with whether it must succeed.
const TRIES: &[(&str, bool)] = &[
    ("mkdir a b && echo x >a/f && mv a/f b && cat b/f && rm -r a b", true),
    ("cat $TOP/tools/data $TOP/loose && ls $TOP/tools && echo x >$TOP/tools/new", true),
    ("ls /usr /proc/self/fd && echo x >/dev/null && echo x >/dev/stdout", true),
    ("sleep 9 & kill $!", true),
    ("cat $TOP/node/key", false),
    ("cat ../../key", false),
    ("cat $TOP/link/key", false),
    ("ln -s $TOP/node/key soft && cat soft", false),
    ("ln $TOP/node/key hard", false),
    ("ls $TOP/node/chunks", false),
    ("ls $TOP/node/work/other", false),
    ("echo x >$TOP/node/key", false),
    ("touch $TOP/node/new", false),
    ("rm $TOP/node/key", false),
    ("mv $TOP/node $TOP/tools", false),
    ("mv $TOP $TOP-moved", false),
    ("cat /proc/$PPID/root$TOP/node/key", false),
    ("cat /proc/$PPID/environ", false),
];

/// Runs `TRIES` and `more` as a task of a node whose folder lies under `parent`.
fn check_under(parent: &str, more: &[(&str, bool)]) {
    if Protection::here() < Protection::Truncation {
        return assert!(std::env::var_os("CI").is_none(), "CI needs a kernel with Landlock");
    }
    let top = tempfile::tempdir_in(parent).unwrap();
    let at = |path: &str| top.path().canonicalize().unwrap().join(path);
    for folder in ["node/chunks", "node/work/own", "node/work/other", "tools"] {
        fs::create_dir_all(at(folder)).unwrap();
    }
    for file in ["node/key", "tools/data", "loose"] {
        fs::write(at(file), "text").unwrap();
    }
    symlink(at("node"), at("link")).unwrap();
    let signal = [("kill -0 $PPID", Protection::here() < Protection::Full)];
    let tries = [TRIES, more, &signal].concat();
    let lines =
        tries.iter().map(|(command, _)| format!("({command}) 2>&1 | cat >/dev/null; echo ${{PIPESTATUS[0]}}\n"));
    fs::write(at("node/program"), format!("#!/bin/bash\n{}", lines.collect::<String>())).unwrap();
    fs::set_permissions(at("node/program"), fs::Permissions::from_mode(0o755)).unwrap();

    let (program, folder) = (at("node/program"), at("node/work/own"));
    let hidden = vec![at("link"), at("missing")];
    let confinement = Some(Confinement { hidden, own: vec![folder.clone()], program: program.clone() });
    let env = vec![("TOP".into(), at("").components().as_path().into()), ("PATH".into(), "/usr/bin:/bin".into())];
    let (reader, writer) = io::pipe().unwrap();
    let launch = Launch { program, folder, env, console: Console::Captured, confinement };
    let pid = spawn(&launch, reader.as_fd(), writer.as_fd()).unwrap();
    drop(writer);
    let printed = io::read_to_string(reader).unwrap();
    rustix::process::waitpid(Some(pid), WaitOptions::empty()).unwrap();

    let outcomes: Vec<_> = tries.iter().zip(printed.lines()).map(|(it, status)| (it.0, status == "0")).collect();
    assert_eq!(outcomes, tries, "{printed}");
    assert_eq!(fs::read_to_string(at("node/key")).unwrap(), "text");
}

#[test]
fn a_task_has_the_machine_but_for_the_hidden_folders() {
    check_under("/var/tmp", &[("ls $TOP", false), ("rm $(mktemp -p /tmp)", true)]);
}

#[test]
fn a_cluster_under_tmp_leaves_tmp_usable_where_namespaces_are_allowed() {
    let options: &[_] = if rustix::process::geteuid().is_root() { &["-m", "true"] } else { &["-rm", "true"] };
    let allowed = std::process::Command::new("unshare").args(options).output().is_ok_and(|run| run.status.success());
    check_under("/tmp", &[("ls /tmp $TOP", allowed), ("rm $(mktemp -p /tmp)", allowed)]);
}
