//! Turns what was observed of the daemons into findings, each with a remedy. It does no I/O.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use chunkmill_common::identity::Role;
use chunkmill_common::rpc::{Release, SOCKET_BUFFER_BYTES};
use chunkmill_common::shell::quote;
use chunkmill_common::units::{count, size};
use chunkmill_daemon::probe::{MachineFacts, ProbeResult};
use chunkmill_mapreduce_worker::confinement::Protection;
use serde::Serialize;

const MAX_SKEW_MS: i64 = 2000;
const DAY_S: u64 = 86_400;
/// A disk counts as full with less than this share of it free, unless that is still many bytes.
const LEAST_FREE_PERCENT: u64 = 5;
const PLENTY_BYTES: u64 = 50 << 30;

/// All that is known of one daemon.
#[derive(Clone, Debug)]
pub struct DaemonObservation {
    pub name: String,
    pub role: Role,
    pub address: SocketAddr,
    /// Whether the leader hears from it, if there is a leader to say.
    pub is_heard: Option<bool>,
    pub probed: Result<ProbeResult, String>,
    /// Its release, if it has refused to be probed for that reason.
    pub other_release: Option<Release>,
    /// The daemons that have tried to call it, each with why it failed, if it did.
    pub calls: Vec<(String, Result<(), String>)>,
    pub disks: Vec<DiskObservation>,
}

/// One of a node's data disks.
#[derive(Clone, Debug)]
pub struct DiskObservation {
    pub path: String,
    pub used_bytes: u64,
    pub free_bytes: u64,
    pub fault: Option<String>,
}

/// One problem and its remedy. This is also its form in JSON.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct DoctorFinding {
    pub severity: Severity,
    pub check: &'static str,
    pub member: Option<String>,
    pub address: Option<SocketAddr>,
    pub problem: String,
    pub remedy: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    /// The cluster works, but slower or less safely than it could.
    Warning,
}

impl DoctorFinding {
    pub(super) fn general(check: &'static str, problem: String, remedy: &str) -> Self {
        Self { severity: Severity::Error, check, member: None, address: None, problem, remedy: remedy.to_owned() }
    }

    pub(super) fn into_warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }
}

impl DaemonObservation {
    fn finding(&self, check: &'static str, problem: String, remedy: &str) -> DoctorFinding {
        let problem = format!("{} at {} {problem}", self.name, self.address);
        DoctorFinding {
            member: Some(self.name.clone()),
            address: Some(self.address),
            ..DoctorFinding::general(check, problem, remedy)
        }
    }

    /// What keeps others from reaching it, if anything does.
    fn reachability(&self) -> Option<DoctorFinding> {
        let allow = remedy_for_unreachable(self.address);
        let here = self.probed.as_ref().err().map(|reason| ("this machine", reason));
        let others = self.calls.iter().filter_map(|(from, outcome)| Some((from.as_str(), outcome.as_ref().err()?)));
        let failed = Vec::from_iter(here.into_iter().chain(others));
        let is_reached = self.probed.is_ok() || self.calls.iter().any(|(_, outcome)| outcome.is_ok());
        let Some((_, reason)) = failed.first() else {
            let remedy = "see its log, and allow UDP from it to the masters";
            let problem = "runs, but the leader does not hear from it".to_owned();
            return (self.is_heard == Some(false)).then(|| self.finding("network", problem, remedy));
        };
        Some(if is_reached {
            let from = listed(failed.iter().map(|(from, _)| *from));
            self.finding("network", format!("cannot be reached from {from} ({reason}), though others reach it"), &allow)
        } else if self.is_heard == Some(true) && self.role == Role::Node {
            let problem = format!("reports to the leader, but cannot be reached at this address ({reason})");
            self.finding("network", problem, &format!("unless it has just stopped, {allow}"))
        } else {
            let remedy = format!("start the {} there, and see its log; if it runs, {allow}", self.role);
            self.finding("network", format!("is down or cut off ({reason})"), &remedy)
        })
    }

    fn machine(&self, facts: &MachineFacts) -> Vec<DoctorFinding> {
        let mut found = Vec::new();
        if facts.socket_buffer_bytes < SOCKET_BUFFER_BYTES {
            let problem =
                format!("has UDP buffers of {}, which slows transfers", size(facts.socket_buffer_bytes as u64));
            let remedy = format!(
                "run \"sysctl -w net.core.rmem_max={SOCKET_BUFFER_BYTES} net.core.wmem_max={SOCKET_BUFFER_BYTES}\" \
                 there, keep that in /etc/sysctl.d, and restart the daemon"
            );
            found.push(self.finding("buffers", problem, &remedy).into_warning());
        }
        if let Some(shortfall) = &facts.unconfined {
            found.push(
                self.finding("confinement", format!("reports that {shortfall}"), Protection::REMEDY).into_warning(),
            );
        }
        let days = facts.certificate_left.as_secs() / DAY_S;
        if days < 7 {
            let problem = format!("has a certificate that ends in {}", count(days, "day"));
            let remedy = "see its log for why it is not renewed, and certificate-lifetime on the masters";
            found.push(self.finding("certificate", problem, remedy).into_warning());
        }
        if self.role == Role::Master && is_full(facts.free_bytes, facts.total_bytes) {
            let problem = format!("has only {} free for {}", size(facts.free_bytes), facts.folder);
            found.push(self.finding(
                "disk",
                problem,
                "make room there: once its reserve is spent, a master logs no changes",
            ));
        }
        found
    }

    fn disk(&self, disk: &DiskObservation) -> Option<DoctorFinding> {
        if let Some(fault) = &disk.fault {
            let remedy = &format!(
                "mount it again, or replace it and run \"chunkmill use-disk {} {}\"",
                self.name,
                quote(&disk.path)
            );
            return Some(self.finding("disk", format!("cannot use the disk {} ({fault})", disk.path), remedy));
        }
        is_full(disk.free_bytes, disk.used_bytes.saturating_add(disk.free_bytes)).then(|| {
            let remedy = "run \"dfs trash empty\", remove files, or add a disk or a node and run \"chunkmill balance\"";
            self.finding(
                "disk",
                format!("has a full disk: {} is free for {}", size(disk.free_bytes), disk.path),
                remedy,
            )
        })
    }
}

pub fn remedy_for_unreachable(address: SocketAddr) -> String {
    let (ip, port) = (address.ip(), address.port());
    format!(
        "allow UDP port {port} in the firewalls on and before {ip}; if that is not the machine's address, \
         set \"advertise\" in its daemon.toml and restart it"
    )
}

fn is_full(free_bytes: u64, total_bytes: u64) -> bool {
    free_bytes <= (total_bytes / 100 * LEAST_FREE_PERCENT).min(PLENTY_BYTES)
}

fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    const SHOWN: usize = 5;
    let names = Vec::from_iter(names);
    match names.len().saturating_sub(SHOWN) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names[..SHOWN].join(", ")),
    }
}

/// `own` is the release of the program that asks.
pub fn diagnose(daemons: &[DaemonObservation], own: Release) -> Vec<DoctorFinding> {
    let probed = Vec::from_iter(daemons.iter().filter_map(|it| Some((it, it.probed.as_ref().ok()?))));
    let mut found = Vec::from_iter(
        daemons.iter().filter(|it| it.other_release.is_none()).filter_map(DaemonObservation::reachability),
    );
    found.extend(daemons.iter().flat_map(|daemon| daemon.disks.iter().filter_map(|disk| daemon.disk(disk))));
    found.extend(probed.iter().flat_map(|(daemon, probed)| daemon.machine(&probed.facts)));
    found.extend(clocks(&probed));
    found.extend(versions(daemons, own));
    found
}

/// Compares each clock with the median of all, this machine's included.
fn clocks(probed: &[(&DaemonObservation, &ProbeResult)]) -> Vec<DoctorFinding> {
    const REMEDY: &str = "have that machine follow a time server, as with \"timedatectl set-ntp true\"";
    let mut readings = Vec::from_iter(probed.iter().map(|(_, it)| (it.ahead_ms, it.uncertainty_ms)).chain([(0, 0)]));
    readings.sort_unstable();
    let (middle_ms, middle_uncertainty_ms) = readings[readings.len() / 2];
    let skew = |ahead_ms: i64, uncertainty_ms: i64| {
        let off_ms = ahead_ms.saturating_sub(middle_ms);
        let side = if off_ms > 0 { "ahead of" } else { "behind" };
        (off_ms.saturating_abs() > MAX_SKEW_MS + uncertainty_ms + middle_uncertainty_ms)
            .then(|| format!("has a clock {} s {side} the others", off_ms.unsigned_abs() / 1000))
    };
    let theirs = probed
        .iter()
        .filter_map(|(it, seen)| Some(it.finding("clock", skew(seen.ahead_ms, seen.uncertainty_ms)?, REMEDY)));
    theirs
        .chain(skew(0, 0).map(|skew| DoctorFinding::general("clock", format!("this machine {skew}"), REMEDY)))
        .collect()
}

fn versions(daemons: &[DaemonObservation], own: Release) -> Option<DoctorFinding> {
    let mut running = BTreeMap::from([(own.to_string(), vec!["this command".to_owned()])]);
    for daemon in daemons.iter().filter(|daemon| daemon.probed.is_ok() || daemon.other_release.is_some()) {
        let release = daemon.other_release.unwrap_or(own).to_string();
        running.entry(release).or_default().push(format!("{} at {}", daemon.name, daemon.address));
    }
    let each = running.iter().map(|(version, who)| format!("{version} ({})", listed(who.iter().map(String::as_str))));
    let problem = format!("the releases differ, and refuse each other: {}", each.collect::<Vec<_>>().join("; "));
    let remedy = "upgrade the machines with the older one, and restart their daemons";
    (running.len() > 1).then(|| DoctorFinding::general("versions", problem, remedy))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn healthy(number: u8) -> DaemonObservation {
        let facts = MachineFacts {
            certificate_left: Duration::from_secs(300 * DAY_S),
            socket_buffer_bytes: SOCKET_BUFFER_BYTES,
            folder: "/state".into(),
            free_bytes: 60 << 30,
            total_bytes: 9000 << 30,
            ..MachineFacts::default()
        };
        DaemonObservation {
            name: format!("n{number}"),
            role: Role::Node,
            address: ([10, 0, 0, number], 7071).into(),
            is_heard: Some(true),
            probed: Ok(ProbeResult { facts, ahead_ms: number.into(), uncertainty_ms: 1 }),
            other_release: None,
            calls: vec![("n9".into(), Ok(()))],
            disks: Vec::new(),
        }
    }

    fn seen(daemon: &mut DaemonObservation) -> &mut ProbeResult {
        daemon.probed.as_mut().unwrap()
    }

    fn cut_off(daemon: &mut DaemonObservation) {
        daemon.probed = Err("no answer".into());
        daemon.calls[0].1 = Err("no answer".into());
    }

    fn on_kernel(daemon: &mut DaemonObservation, protection: Protection) {
        seen(daemon).facts.unconfined = protection.shortfall();
    }

    fn disk(free_bytes: u64, fault: Option<&str>) -> DiskObservation {
        DiskObservation { path: "/d".into(), used_bytes: 1 << 30, free_bytes, fault: fault.map(Into::into) }
    }

    #[test]
    fn each_problem_is_named_with_its_host_and_port_and_its_remedy() {
        type Case = (fn(&mut DaemonObservation), &'static str, &'static str);
        let cases: [Case; 13] = [
            (cut_off, "reports to the leader, but cannot be reached", "\"advertise\""),
            (
                |it| {
                    cut_off(it);
                    it.is_heard = Some(false);
                },
                "is down or cut off",
                "start the node",
            ),
            (|it| it.calls[0].1 = Err("no answer".into()), "cannot be reached from n9", "UDP port 7071"),
            (|it| it.is_heard = Some(false), "the leader does not hear", "from it to the masters"),
            (|it| seen(it).facts.socket_buffer_bytes = 212_992, "208.0 KiB", "net.core.rmem_max=4194304"),
            (|it| seen(it).ahead_ms = -90_000, "90 s behind", "time server"),
            (
                |it| (it.other_release, it.probed) = (Some(Release::of("9.0.0")), Err("refused".into())),
                "9.0.0 (n2 at 10.0.0.2:7071)",
                "upgrade",
            ),
            (
                |it| (it.role, seen(it).facts.free_bytes) = (Role::Master, 1 << 20),
                "1.0 MiB free for /state",
                "make room",
            ),
            (|it| on_kernel(it, Protection::NONE), "not confined", "landlock"),
            (|it| on_kernel(it, Protection::NONE), "PID namespaces", "allow-unconfined"),
            (|it| seen(it).facts.certificate_left = Duration::from_secs(DAY_S), "ends in 1 day", "renewed"),
            (|it| it.disks = vec![disk(1 << 30, None), disk(0, None)], "full disk", "chunkmill balance"),
            (|it| it.disks = vec![disk(0, Some("not mounted"))], "/d (not mounted)", "replace"),
        ];
        assert_eq!(diagnose(&[1, 2, 3].map(healthy), Release::OWN), []);
        for (break_it, problem, remedy) in cases {
            let mut daemons = [1, 2, 3].map(healthy);
            break_it(&mut daemons[1]);
            let found = diagnose(&daemons, Release::OWN);
            let [only] = &found[..] else { panic!("{problem}: {found:?}") };
            let is_named = only.problem.contains("n2 at 10.0.0.2:7071");
            assert!(is_named && only.problem.contains(problem) && only.remedy.contains(remedy), "{only:?}");
        }
    }

    #[test]
    fn a_slow_answer_is_no_skew_and_a_wrong_local_clock_is_reported_as_local() {
        let mut daemons = [1, 2, 3].map(healthy);
        (seen(&mut daemons[0]).ahead_ms, seen(&mut daemons[0]).uncertainty_ms) = (3000, 3000);
        assert_eq!(diagnose(&daemons, Release::OWN), []);
        daemons.iter_mut().for_each(|daemon| seen(daemon).ahead_ms = 60_000);
        let problems = Vec::from_iter(diagnose(&daemons, Release::OWN).into_iter().map(|finding| finding.problem));
        assert_eq!(problems, ["this machine has a clock 60 s behind the others"]);
    }
}
