//! `chunkmill doctor`.

use chunkmill_cluster_admin::doctor::{Diagnosis, DoctorFinding, Severity, check_cluster};
use chunkmill_common::units::count;
use serde_json::json;

use crate::cli::{ClusterOption, Stdout, Stop, print_json};

pub async fn run(cluster: &ClusterOption, json: bool) -> anyhow::Result<()> {
    let diagnosis = check_cluster(&cluster.choose_or_daemon()?.connect()?).await;
    let Diagnosis { daemons, findings } = &diagnosis;
    if json {
        print_json(&json!({ "healthy": diagnosis.is_healthy(), "daemons": daemons, "findings": findings }))?;
    } else {
        show(findings, *daemons)?;
    }
    if diagnosis.is_healthy() { Ok(()) } else { Err(Stop::Quietly.into()) }
}

fn show(findings: &[DoctorFinding], daemons: usize) -> std::io::Result<()> {
    for DoctorFinding { severity, problem, remedy, .. } in findings {
        let label = if *severity == Severity::Error { "error" } else { "warning" };
        Stdout::line(format_args!("{label}: {problem}\n  remedy: {remedy}"))?;
    }
    let result = if findings.is_empty() { "all is well".to_owned() } else { count(findings.len() as u64, "finding") };
    Stdout::line(format_args!(
        "Checked the network, clocks, releases and disks of {}: {result}",
        count(daemons as u64, "daemon")
    ))
}
