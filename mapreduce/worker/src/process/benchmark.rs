//! Measures what confinement adds to a task. `docs/performance.md` has the command.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use super::*;
use crate::confinement::{Confinement, ConfinementPolicy, Confiner, Scope};

const ROUNDS: usize = 500;

#[test]
#[ignore = "a benchmark"]
fn start_and_end_of_a_task() {
    assert_eq!(available_protection().shortfall(), None);
    let (node, program) = (tempfile::tempdir_in("/var/tmp").unwrap(), PathBuf::from("/bin/true"));
    let run = node.path().join("work/job/attempt/run");
    fs::create_dir_all(run.join("tmp")).unwrap();
    let policy = ConfinementPolicy { hidden: vec![node.path().into()], ..ConfinementPolicy::default() };
    let confiner = Arc::new(Confiner::new(policy, available_protection()));
    let (socket, output) = io::pipe().unwrap();
    let time = |scope: Option<Scope>| {
        let (own, tmp) = (vec![run.clone()], Some(run.join("tmp")));
        let confinement = scope.map(|scope| Confinement {
            confiner: confiner.clone(),
            scope,
            own,
            packages: None,
            gpus: Vec::new(),
            tmp,
            program: program.clone(),
        });
        let (program, folder) = (program.clone(), run.clone());
        let limits = KernelLimits { task_processes: Some(32_768), dies_first: true, ..KernelLimits::default() };
        let launch = TaskLaunch { program, folder, env: Vec::new(), console: Console::Captured, confinement, limits };
        let began = Instant::now();
        let spawned = spawn(&launch, socket.as_fd(), output.as_fd()).unwrap();
        let started = began.elapsed();
        assert!(reap(spawned.pid).status.success());
        drop(spawned);
        [started, began.elapsed()]
    };
    let scopes = [None, Some(Scope::AllowList), Some(Scope::Account)];
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| scopes.map(time)));
    for (index, scope) in scopes.iter().enumerate() {
        for (until, name) in ["until it runs", "until it is gone"].iter().enumerate() {
            let mut times: Vec<Duration> = rounds.iter().map(|round| round[index][until]).collect();
            times.sort();
            println!("{scope:?}, {name}: median {:.2?}, 90% {:.2?}", times[ROUNDS / 2], times[ROUNDS * 9 / 10]);
        }
    }
}
