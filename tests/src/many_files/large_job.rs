//! A job over very many files on real nodes, and how long other requests wait meanwhile.

use std::time::Instant;

use serde::Serialize;

use super::load::longest_wait_during;
use crate::{Cluster, wait_until};

const FILES_PER_FOLDER: u64 = 1000;

#[derive(Debug, Serialize)]
pub struct JobFigures {
    pub job_seconds: f64,
    /// The longest wait of another request, from before the submission until the job's pins have been freed.
    pub wait_during_job_ms: f64,
    pub wait_during_pattern_ms: f64,
}

/// `files` is rounded down to whole folders, which are copies of one.
pub fn measure_job(files: u64) -> JobFigures {
    let (cluster, folders) = (Cluster::start("--nodes 3"), files / FILES_PER_FOLDER);
    (0..FILES_PER_FOLDER).for_each(|file| drop(cluster.write(format!("first/access-{file:04}.log"), "word\n")));
    cluster.dfs(["put", "-r", "first", "/first"]).succeeds();
    cluster.dfs(["mkdir", "/in"]).succeeds();
    (0..folders).for_each(|folder| drop(cluster.dfs(["cp", "-r", "/first", &format!("/in/{folder:04}")]).succeeds()));

    let (files, mut job_seconds) = (folders * FILES_PER_FOLDER, 0.0);
    let wait_during_job_ms = longest_wait_during(cluster.folder(), || {
        let began = Instant::now();
        cluster.mapreduce(["run", "wordcount", "--input", "/in/*/*.log", "--output", "/out"]).succeeds();
        job_seconds = began.elapsed().as_secs_f64();
        // Removed folders are freed in order, so once a later one has been freed, the job's pins have been too.
        cluster.put("/last/file", "last");
        let replicas = cluster.replica_count();
        cluster.dfs(["rm", "-r", "--skip-trash", "/last"]).succeeds();
        wait_until("a later removal has been carried out", || cluster.replica_count() < replicas);
    });
    assert_eq!(cluster.cat("/out/part-*"), format!("word\t{files}\n").as_bytes());
    let wait_during_pattern_ms = longest_wait_during(cluster.folder(), || {
        assert_eq!(cluster.dfs(["ls", "/in/*/*.log"]).succeeds().text().lines().count() as u64, files);
    });
    JobFigures { job_seconds, wait_during_job_ms, wait_during_pattern_ms }
}
