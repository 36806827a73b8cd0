//! What the audit log records, and how its records are chosen.

use alloc::borrow::ToOwned;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::{DfsPath, Place, Timestamp};

/// A list is cut once its items add up to this much, which bounds the size of a record.
const MAX_LIST_BYTES: usize = 16 << 10;

/// Declares the actions with their names, so that none can lack a name or be missing from the list.
macro_rules! actions {
    ($($action:ident = $name:literal,)*) => {
        /// What a member did. It is stored by position, so new variants go at the end.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum AuditAction {
            $($action,)*
        }

        impl AuditAction {
            pub const ALL: &[Self] = &[$(Self::$action,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$action => $name,)*
                }
            }
        }
    };
}

actions! {
    Write = "write",
    Append = "append",
    Copy = "copy",
    Move = "move",
    Remove = "remove",
    Undelete = "undelete",
    MakeFolder = "mkdir",
    SetReplicas = "setrep",
    SetAttribute = "set-attribute",
    EmptyTrash = "empty-trash",
    SetQuota = "set-quota",
    ClearQuota = "clear-quota",
    Invite = "invite",
    Join = "join",
    Grant = "grant",
    Revoke = "revoke",
    AddKey = "add-key",
    RemoveKey = "remove-key",
    Allow = "allow",
    Set = "set",
    Weight = "weight",
    Drain = "drain",
    Balance = "balance",
    Restore = "restore",
    Release = "release",
    Run = "run",
    Kill = "kill",
    Finish = "finish",
}

/// The value of one of an event's details.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AuditValue {
    Text(String),
    Number(u64),
    Flag(bool),
    List(Vec<String>),
}

/// Who did what. It must hold no secret, and nothing that a user may have put one in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditEvent {
    /// Empty if no member did it.
    pub user: String,
    pub action: AuditAction,
    /// What was changed.
    pub path: Option<String>,
    /// The source of a move or a copy.
    pub from: Option<String>,
    pub details: Vec<(String, AuditValue)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditRecord {
    /// Rises by one with each record, in the order of the log.
    pub id: u64,
    pub time: Timestamp,
    pub event: AuditEvent,
}

/// Chooses the records that meet all its conditions. An empty list allows anything.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AuditFilter {
    pub users: Vec<String>,
    pub actions: Vec<AuditAction>,
    /// Also matches the folders above it, since removing or moving one of those changes it too.
    pub path: Option<DfsPath>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

/// Some of the records that a filter has chosen, oldest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditPage {
    pub records: Vec<AuditRecord>,
    pub has_more: bool,
    /// Records up to this time that the filter might have chosen have been dropped for lack of space.
    pub dropped_until: Option<Timestamp>,
}

impl AuditEvent {
    pub fn new(user: &str, action: AuditAction) -> Self {
        Self { user: user.to_owned(), action, path: None, from: None, details: Vec::new() }
    }

    pub fn at(self, path: impl ToString) -> Self {
        Self { path: Some(path.to_string()), ..self }
    }

    pub(super) fn between(self, from: &Place, to: &Place) -> Self {
        Self { from: Some(from.spelling()), path: Some(to.spelling()), ..self }
    }

    pub fn text(self, key: &str, text: impl ToString) -> Self {
        self.with(key, AuditValue::Text(text.to_string()))
    }

    pub fn number(self, key: &str, number: impl Into<Option<u64>>) -> Self {
        number.into().into_iter().fold(self, |event, number| event.with(key, AuditValue::Number(number)))
    }

    /// A flag that is not set is left out.
    pub fn flag(self, key: &str, is_set: bool) -> Self {
        if is_set { self.with(key, AuditValue::Flag(true)) } else { self }
    }

    /// A list that is cut ends in `...`.
    pub fn list(self, key: &str, items: impl IntoIterator<Item = impl ToString>) -> Self {
        let (mut list, mut bytes) = (Vec::new(), 0);
        for item in items.into_iter().map(|item| item.to_string()) {
            bytes += 1 + item.len();
            if bytes > MAX_LIST_BYTES {
                list.push("...".to_owned());
                break;
            }
            list.push(item);
        }
        self.with(key, AuditValue::List(list))
    }

    fn with(mut self, key: &str, value: AuditValue) -> Self {
        self.details.push((key.to_owned(), value));
        self
    }
}

impl AuditFilter {
    pub(super) fn allows(&self, user: &String, action: AuditAction) -> bool {
        (self.users.is_empty() || self.users.contains(user))
            && (self.actions.is_empty() || self.actions.contains(&action))
    }

    pub(super) fn matches_time_and_path(&self, AuditRecord { time, event, .. }: &AuditRecord) -> bool {
        let mut paths = event.path.iter().chain(&event.from).filter_map(|path| DfsPath::parse(path).ok());
        self.since.is_none_or(|since| *time >= since)
            && self.until.is_none_or(|until| *time < until)
            && self.path.as_ref().is_none_or(|top| paths.any(|path| path.starts_with(top) || top.starts_with(&path)))
    }
}
