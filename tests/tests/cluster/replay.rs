//! Logs of earlier versions replay to the very states that their releases came to.
//!
//! tests/fixtures/record_log.rs has recorded them, with every kind of entry.

use std::fs::File;
use std::path::{Path, PathBuf};

use chunkmill_common::codec::{Decoder, decode_from};
use chunkmill_common::rpc::RequestId;
use chunkmill_dfs::{DfsPath, Hidden};
use chunkmill_mapreduce::JobReport;
use chunkmill_mapreduce_protocol::report::JobReportExt;
use chunkmill_mapreduce_state::Cluster;
use chunkmill_state::{ReplicatedState, Time};
use flate2::read::GzDecoder;
use serde::Deserialize;

#[derive(Deserialize)]
enum Item {
    Era { time_ms: u64, era: u64 },
    Restore,
    Entry { time_ms: u64, id: Option<RequestId>, command: Vec<u8> },
    Snapshot(Vec<u8>),
}

/// What a leader of today would begin with.
fn upgraded(state: &ReplicatedState<Cluster>) -> ReplicatedState<Cluster> {
    let mut state = state.clone();
    state.begin_era(0, 1);
    state
}

/// What the digest leaves out, or would not explain.
fn describe(state: &ReplicatedState<Cluster>) -> Vec<String> {
    let Cluster { dfs, jobs, .. } = state.machine();
    let namespace = dfs.namespace();
    let files = namespace.walk_files(&DfsPath::root().into(), Hidden::Include, None, usize::MAX).unwrap().items;
    let reports = jobs.all().map(|record| {
        let mut report = JobReport::of(record, 0);
        (report.warnings, report.error) = (Vec::new(), report.error.map(|_| String::new()));
        format!("{report:?} {:?}", record.run.map_tasks)
    });
    reports.chain(files.iter().map(|file| format!("{file:?}"))).chain([format!("{:?}", namespace.mark())]).collect()
}

#[test]
fn a_log_of_version_1_replays_from_every_snapshot_to_every_later_one() {
    let kept = || Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/version-1-logs.gz");
    let file = File::open(std::env::var_os("CHUNKMILL_LOGS").map_or_else(kept, PathBuf::from)).unwrap();
    let logs: Vec<Vec<Item>> = decode_from(&mut std::io::BufReader::new(GzDecoder::new(file))).unwrap();
    let mut compared = 0;
    for (seed, log) in logs.into_iter().enumerate() {
        let mut masters: Vec<ReplicatedState<Cluster>> = Vec::new();
        for item in log {
            if let Item::Snapshot(bytes) = &item {
                let loaded = ReplicatedState::load(1, &mut Decoder(&bytes[..])).unwrap();
                let wanted = upgraded(&loaded);
                for replayed in masters.iter().map(upgraded) {
                    describe(&replayed)
                        .iter()
                        .zip(describe(&wanted))
                        .for_each(|(a, b)| assert_eq!(*a, b, "log {seed}"));
                    assert_eq!(replayed.digest(), wanted.digest(), "log {seed}, entry {}", wanted.index());
                    compared += 1;
                }
                masters.push(loaded);
            }
            for master in &mut masters {
                match &item {
                    Item::Era { time_ms, era } => _ = master.begin_era_of(1, *time_ms, *era),
                    Item::Restore => master.mark_restored(),
                    Item::Entry { time_ms, id, command } => {
                        _ = master.apply_logged(Time::at(*time_ms), 0, *id, command, &mut ()).unwrap();
                    }
                    Item::Snapshot(_) => {}
                }
            }
        }
    }
    assert!(compared >= 20, "only {compared} states were compared");
}
