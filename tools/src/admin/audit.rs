//! `chunkmill audit`.

use std::collections::VecDeque;
use std::io::Write;
use std::time::SystemTime;

use chunkmill_common::units;
use chunkmill_dfs::{Client, DfsPath, Timestamp};
use chunkmill_dfs_client::MaintenanceExt;
use chunkmill_dfs_state::{AuditAction, AuditEvent, AuditFilter, AuditRecord, AuditValue};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::cli::{Stdout, note, print_json};

#[derive(clap::Args)]
pub struct AuditArgs {
    /// Only what this member did; repeatable
    #[arg(long, value_name = "NAME")]
    user: Vec<String>,
    /// Only this kind of record; repeatable
    #[arg(long, value_parser = action(), value_delimiter = ',')]
    action: Vec<AuditAction>,
    /// Only what changed this path, something under it, or a folder above it
    #[arg(long)]
    path: Option<DfsPath>,
    /// Only from this time on: 2026-01-31, 2026-01-31T09:30:00Z, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Only before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// Only the records whose id is greater, to go on from an earlier export
    #[arg(long, value_name = "ID", default_value_t = 0, hide_default_value = true)]
    after: u64,
    /// Only the last N of the records that match
    #[arg(short = 'n', long, value_name = "N")]
    last: Option<usize>,
    /// Print one JSON document, and not one for each line
    #[arg(long)]
    json: bool,
}

fn action() -> impl TypedValueParser<Value = AuditAction> {
    let named = |name: String| AuditAction::ALL.iter().copied().find(|action| action.name() == name);
    PossibleValuesParser::new(AuditAction::ALL.iter().map(|action| action.name()))
        .map(move |name| named(name).expect("only the actions' names are possible"))
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    let ago = |age| SystemTime::now().checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH);
    let date = humantime::parse_rfc3339_weak(text).or_else(|_| humantime::parse_rfc3339(&format!("{text}T00:00:00Z")));
    let time = date.ok().or_else(|| units::parse_duration(text).ok().map(ago));
    time.map(Timestamp::from)
        .ok_or("write a time in UTC such as 2026-01-31 or 2026-01-31T09:30:00Z, or an age such as 2h")
}

impl AuditArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let Self { user: users, action: actions, path, since, until, mut after, last, json } = self;
        let filter = AuditFilter { users, actions, path, since, until };
        let (mut out, mut unprinted) = (Stdout::default(), VecDeque::new());
        let mut dropped_until = None;
        loop {
            let page = client.audit(&filter, after).await?;
            dropped_until = dropped_until.max(page.dropped_until);
            after = page.records.last().map_or(after, |record| record.id);
            unprinted.extend(page.records.into_iter().map(JsonRecord));
            unprinted.drain(..unprinted.len().saturating_sub(last.unwrap_or(usize::MAX)));
            if !json && (last.is_none() || !page.has_more) {
                for record in unprinted.drain(..) {
                    writeln!(out, "{}", serde_json::to_string(&record)?)?;
                }
            }
            if !page.has_more {
                break;
            }
        }
        out.flush()?;
        if let Some(time) = dropped_until.map(units::time) {
            note(format_args!("Some records up to {time} have been dropped; raise audit-space to keep more."));
        }
        if json { print_json(&unprinted) } else { Ok(()) }
    }
}

/// A record as one flat object, with the fields that all records share first.
struct JsonRecord(AuditRecord);

impl Serialize for JsonRecord {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let AuditRecord { id, time, event: AuditEvent { user, action, path, from, details } } = &self.0;
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("id", id)?;
        object.serialize_entry("time", &humantime::format_rfc3339_millis((*time).into()).to_string())?;
        object.serialize_entry("user", &Some(user).filter(|user| !user.is_empty()))?;
        object.serialize_entry("action", action.name())?;
        for (key, path) in [("path", path), ("from", from)] {
            path.iter().try_for_each(|path| object.serialize_entry(key, path))?;
        }
        for (key, value) in details {
            match value {
                AuditValue::Text(text) => object.serialize_entry(key, text),
                AuditValue::Number(number) => object.serialize_entry(key, number),
                AuditValue::Flag(flag) => object.serialize_entry(key, flag),
                AuditValue::List(items) => object.serialize_entry(key, items),
            }?;
        }
        object.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_a_day_an_instant_or_an_age() {
        assert_eq!(time("1970-01-02").unwrap().unix_ms(), 86_400_000);
        assert_eq!(time("1970-01-01T00:00:01.500Z").unwrap().unix_ms(), 1500);
        assert_eq!(time("1000years").unwrap().unix_ms(), 0);
        assert!(time("2h").unwrap() < time("1h").unwrap());
        assert!(["yesterday", "2026-13-01", "2026", ""].iter().all(|text| time(text).is_err()));
    }
}
