//! Decides whether the parts that stay in an output and a job's new ones form one table.

use std::collections::{BTreeMap, BTreeSet};

use chunkmill_mapreduce_protocol::error::PlanError;
use chunkmill_mapreduce_protocol::existing_table::{Columns, fingerprint, format_of, sample_parts, spell};
use chunkmill_mapreduce_protocol::spec::SubmitOptions;
use chunkmill_mapreduce_state::JobRefusal;
use chunkmill_task::formats::Format;
use chunkmill_task::table::{Schema, abridged, partitions};

use crate::file_tree::FileTree;

/// A longer schema is not offered in a message.
const MAX_SHOWN_SCHEMA_BYTES: usize = 1000;
const START_AFRESH: &str = "remove the output or choose another";

/// The lengths of the files that are not empty, by their names in the output.
fn files_in(tree: &dyn FileTree, output: &str) -> Result<BTreeMap<String, u64>, PlanError> {
    let files = if tree.kind(output).is_some() { tree.files(output, false)? } else { Vec::new() };
    let name = |path: &str| Some(path.strip_prefix(output.trim_end_matches('/'))?.strip_prefix('/')?.to_owned());
    Ok(files.iter().filter(|file| file.bytes > 0).filter_map(|file| Some((name(&file.path)?, file.bytes))).collect())
}

/// Another job may have ended between the client's look at the output and this job's claim on it. None can afterwards.
pub fn check_table_is_as_seen(tree: &dyn FileTree, options: &SubmitOptions) -> Result<(), PlanError> {
    let Some(table) = &options.existing_table else { return Ok(()) };
    let files = files_in(tree, &options.output)?;
    let parts = sample_parts(files.keys().map(String::as_str)).into_iter();
    let parts = parts.filter(|part| format_of(part) == Some(table.format)).map(|part| (part, files[part]));
    match fingerprint(&Vec::from_iter(parts)) == table.fingerprint {
        true => Ok(()),
        false => Err(JobRefusal::OutputChanged(options.output.clone()).into()),
    }
}

/// `replaced` are the files and folders that go, and `inferred` is the schema that the tasks have settled on, if any.
pub fn check_kept_parts(
    tree: &dyn FileTree,
    options: &SubmitOptions,
    (new_parts, replaced): (&[&str], &[&str]),
    inferred: &str,
) -> Result<(), PlanError> {
    let Some(format) = new_parts.first().map(|part| format_of(part)) else { return Ok(()) };
    let files = match files_in(tree, &options.output) {
        // Folders of plain lines may lie beside anything but a table, even beside what cannot be listed.
        Err(_) if format.is_none() => return Ok(()),
        files => files?,
    };
    let (replaced, new_columns) =
        (BTreeSet::from_iter(replaced.iter().copied()), new_columns(options, format, inferred));
    let new_keys = BTreeSet::from_iter(new_parts.iter().map(|part| keys_of(part)));
    let stays = |part: &&str| {
        let mut ancestors = std::iter::successors(Some(*part), |name| Some(name.rsplit_once('/')?.0));
        !ancestors.any(|name| replaced.contains(name))
    };
    for part in sample_parts(files.keys().map(String::as_str)).into_iter().filter(stays) {
        let refuse = |difference: String, remedy: String| {
            Err(PlanError::OtherTableSchema { part: format!("{}/{part}", options.output), difference, remedy })
        };
        if format_of(part) != format {
            return refuse(
                format!("the new parts, such as {}, have another format", new_parts[0]),
                START_AFRESH.into(),
            );
        } else if format.is_none() {
            continue;
        }
        let keys = keys_of(part);
        if let Some(new) = new_keys.first().filter(|_| !new_keys.contains(&keys)) {
            if new.starts_with(&keys) {
                let folder = part.rsplit_once('/').map_or(String::new(), |(folder, _)| format!("/{folder}"));
                return Err(PlanError::OtherTableLayout(format!("{}{folder}", options.output)));
            }
            return refuse(
                format!("its folders are the columns {keys:?}, and the new ones {new:?}"),
                START_AFRESH.into(),
            );
        }
        if !matches!(format, Some(Format::Parquet | Format::Csv)) {
            continue;
        }
        let (Some(table), Some(new)) = (&options.existing_table, &new_columns) else {
            return refuse("the columns of the new parts are unknown".into(), "give --schema".into());
        };
        match table.columns_of(part) {
            Err(cause) => return refuse(format!("its columns are unknown: {cause}"), START_AFRESH.into()),
            Ok(kept) => difference(kept, new).map_or(Ok(()), |difference| refuse(difference, remedy(kept)))?,
        }
    }
    Ok(())
}

fn keys_of(part: &str) -> Vec<String> {
    partitions::values_in(part).map(|(name, _)| name.into_owned()).collect()
}

fn new_columns(options: &SubmitOptions, format: Option<Format>, inferred: &str) -> Option<Columns> {
    let Ok(Schema(columns)) = options.table.schema.as_deref().unwrap_or(inferred).parse() else {
        return options.existing_table.as_ref()?.converted.clone();
    };
    let has_types = format == Some(Format::Parquet);
    Some(
        columns
            .into_iter()
            .map(|(name, kind)| (name, if has_types { kind.to_string() } else { String::new() }))
            .collect(),
    )
}

/// Names the first column in which the two differ.
fn difference(kept: &Columns, new: &Columns) -> Option<String> {
    let at = (0..kept.len().max(new.len())).find(|&index| kept.get(index) != new.get(index))?;
    let lacking = |all: &Columns, others: &Columns| {
        let others = BTreeSet::from_iter(others.iter().map(|(name, _)| name));
        all.iter().find(|(name, _)| !others.contains(name)).map(|(name, _)| abridged(name).to_string())
    };
    Some(match (lacking(kept, new), lacking(new, kept), kept.get(at).zip(new.get(at))) {
        (Some(name), ..) => format!("it has the column {name:?}, which the new parts lack"),
        (_, Some(name), _) => format!("it lacks the column {name:?}, which the new parts have"),
        (.., Some(((name, old), (other, kind)))) if name == other => {
            let (name, old, kind) = (abridged(name), abridged(old), abridged(kind));
            format!("the column {name:?} is {old} there, and {kind} in the new parts")
        }
        _ => format!("the column {:?} is in another position there", abridged(&kept.get(at).or(new.get(at))?.0)),
    })
}

fn remedy(kept: &Columns) -> String {
    let or_string = |kind: &String| if kind.is_empty() { "string".to_owned() } else { kind.clone() };
    let schema = spell(&kept.iter().map(|(name, kind)| (name.clone(), or_string(kind))).collect());
    if schema.len() <= MAX_SHOWN_SCHEMA_BYTES && !schema.contains('\'') && schema.parse::<Schema>().is_ok() {
        format!("give --schema '{schema}' if that holds the new rows, or else {START_AFRESH}")
    } else {
        format!("give the new rows the table's columns, or else {START_AFRESH}")
    }
}
