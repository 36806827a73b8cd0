//! All that the log holds about one job. Its tasks are not stored: they follow from this.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, UNIX_EPOCH};

use bytesize::ByteSize;
use chunkmill_dfs::HoldId;
use chunkmill_job::protocol::Splitting;
use serde::{Deserialize, Serialize};

use super::admission::Inputs;
use super::ledger::Ledger;
use super::splits::{self, Slice, Split};
use crate::ids::{JobId, Kind};
use crate::link::Made;
use crate::portable::Portable;
use crate::report::JobReport;
use crate::spec::JobSpec;

/// A file that one map must read whole earns a warning from this many splits' worth.
const HUGE_IN_SPLITS: u64 = 8;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobRecord {
    pub id: JobId,
    pub owner: String,
    pub submitted_ms: u64,
    pub spec: Portable<JobSpec>,
    pub hold: Option<HoldId>,
    pub inputs: Arc<Inputs>,
    pub split_bytes: u64,
    pub memory_bytes: u64,
    pub reducers: u32,
    /// How many of the plan tasks are scans.
    pub scan_count: u32,
    /// Known at once if an earlier run's are kept or none are needed, else after the sample.
    pub boundaries: Option<Vec<Vec<u8>>>,
    /// Known once the plan tasks are done.
    pub maps: Option<u32>,
    pub ledger: Ledger,
    /// The last word, once the job has ended.
    pub ending: Option<Portable<JobReport>>,
    /// Finding them takes a look at every input file, and a report is asked for several times a second.
    #[serde(skip)]
    pub warnings: OnceLock<Vec<String>>,
}

impl JobRecord {
    /// `Plan` or `Map`.
    pub fn phase(&self) -> Kind {
        if self.maps.is_some() { Kind::Map } else { Kind::Plan }
    }

    /// The files that a plan task must go through. These are the first plan tasks; the sample, if any, is the last.
    pub fn scans(&self) -> Vec<Slice> {
        let by_lines = self.spec.options.setup.input.lines_per_task.is_some() || !self.spec.description.gather;
        let files = self.inputs.files.iter().enumerate();
        let scanned = files.filter(|(_, file)| file.splitting(&self.spec.description) == Splitting::ByScan);
        let large = scanned.filter(|(_, file)| file.bytes > if by_lines { 0 } else { self.split_bytes });
        large.map(|(index, file)| Slice::whole(index, file)).collect()
    }

    pub fn sample(&self) -> Vec<Slice> {
        splits::sample(&self.inputs.files, &self.spec.description, self.reducers)
    }

    pub fn splits(&self) -> Vec<Split> {
        let scans = self.scans();
        let mut cuts = vec![None; self.inputs.files.len()];
        for (number, winner) in self.ledger.winners(Kind::Plan) {
            if let (Some(slice), Made::Cuts(found)) = (scans.get(number as usize), &winner.made) {
                cuts[slice.file as usize] = Some(&found[..]);
            }
        }
        splits::cut(&self.inputs.files, &self.spec.description, self.split_bytes, |file| cuts[file as usize])
    }

    pub fn keeps_map_outputs(&self) -> bool {
        self.spec.options.incremental && self.reducers > 0
    }

    pub fn report(&self, now_ms: u64) -> JobReport {
        if let Some(ending) = &self.ending {
            return JobReport::clone(ending);
        }
        let submitted = UNIX_EPOCH + Duration::from_millis(self.submitted_ms);
        let mut report = JobReport {
            job: self.id.to_string(),
            name: self.spec.name().to_owned(),
            owner: self.owner.clone(),
            output: self.spec.options.output.clone(),
            submitted: humantime::format_rfc3339_seconds(submitted).to_string(),
            seconds: now_ms.saturating_sub(self.submitted_ms) as f64 / 1000.0,
            maps: self.maps.unwrap_or(0),
            reduces: self.reducers,
            warnings: self.warnings.get_or_init(|| self.find_warnings()).clone(),
            ..JobReport::default()
        };
        let engine = report.counters.entry("task".to_owned()).or_default();
        for name in ["map_input_records", "map_output_records", "shuffle_bytes", "output_records"] {
            engine.insert(name.to_owned(), 0);
        }
        self.ledger.fill(&mut report);
        report
    }

    fn find_warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        let files = &self.inputs.files;
        let whole = files.iter().filter(|file| file.splitting(&self.spec.description) == Splitting::Never);
        let total: u64 = files.iter().map(|file| file.unpacked_bytes()).sum();
        let huge = whole
            .max_by_key(|file| file.unpacked_bytes())
            .filter(|file| file.unpacked_bytes() >= self.split_bytes.saturating_mul(HUGE_IN_SPLITS).max(total / 4));
        warnings.extend(huge.map(|file| {
            format!(
                "{} ({}) cannot be split, so one map reads all of it; several smaller files would be read together",
                file.path,
                ByteSize(file.bytes)
            )
        }));
        let mut hollow = files.iter().filter(|file| file.bytes == 0 && file.is_compressed());
        warnings.extend(hollow.next().map(|file| {
            let others = if hollow.next().is_some() { ", and so do others like it" } else { "" };
            format!(
                "{} has no bytes{others}; it is read as empty, but a compressed file is that short only when cut",
                file.path
            )
        }));
        if files.is_empty() {
            warnings.push("the input holds no files (names that start with _ or . are passed over)".to_owned());
        }
        if self.spec.options.incremental && self.reducers == 0 {
            warnings
                .push("--incremental keeps map outputs for reducers, and this job has none; see --reducers".to_owned());
        }
        warnings
    }
}
