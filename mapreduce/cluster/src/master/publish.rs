//! Turns a job's collected files into its output folder.

use std::collections::BTreeSet;

use super::admission::{self, Landing};
use super::keys::{self, StageMark};
use super::record::JobRecord;
use super::tree::{SUCCESS_FILE, Workspace, is_within};
use crate::ids::Kind;

const SKIPPED_FOLDER: &str = "_skipped";

pub fn publish(tree: &mut impl Workspace, record: &JobRecord) -> Result<(), String> {
    let options = &record.spec.options;
    let output = &options.output;
    let landing = admission::check_output(tree, options, &record.inputs)?;
    let merged = landing == Landing::Merge;
    // The first mark only claims the folder, so that a stage that is cut off before the second still owns it.
    tree.seal(record.hold, options.stage.as_ref().map(|stage| StageMark::encode(stage, 0, 0, merged)))?;
    match landing {
        Landing::Free | Landing::Replace => tree.publish(record.hold, None, output, landing == Landing::Replace)?,
        Landing::Merge => merge(tree, record)?,
    }
    let Some(stage) = &options.stage else { return Ok(()) };
    let key = keys::stage_key(&record.spec, &record.inputs);
    tree.set_mark(output, StageMark::encode(stage, key, keys::output_key(tree, output).unwrap_or(0), merged))
}

/// Replaces the folders that hold this run's files, and leaves all others.
fn merge(tree: &mut impl Workspace, record: &JobRecord) -> Result<(), String> {
    let output = &record.spec.options.output;
    let winners = record.ledger.winners(Kind::Map).chain(record.ledger.winners(Kind::Reduce));
    let names = winners.flat_map(|(_, winner)| &winner.files);
    let written: BTreeSet<_> =
        names.map(|name| name.rsplit_once('/').map_or(&name[..], |(folder, _)| folder)).collect();
    let mut tops: Vec<&str> = written.into_iter().collect();
    tops.sort_by_key(|folder| std::path::Path::new(*folder));
    tops.dedup_by(|later, earlier| is_within(later, earlier));
    tops.push(SUCCESS_FILE);

    // Nothing moves until all can.
    tops.iter().try_for_each(|name| tree.check_parents(&format!("{output}/{name}")))?;
    tree.remove(&format!("{output}/{SKIPPED_FOLDER}"));
    tops.iter().try_for_each(|name| tree.publish(record.hold, Some(name), &format!("{output}/{name}"), true))
}
