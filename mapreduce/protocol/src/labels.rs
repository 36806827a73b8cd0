//! Labels: what an administrator says of a node, such as `disk=ssd`, and what a job requires of its nodes.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

const MAX_LABELS: usize = 32;
const MAX_TEXT_BYTES: usize = 64;

/// Values by key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Labels(pub BTreeMap<String, String>);

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum LabelError {
    #[error("{0} labels are too many; the limit is {MAX_LABELS}")]
    TooMany(usize),
    #[error("{0:?} cannot be a label's key or value; use 1 to {MAX_TEXT_BYTES} ASCII letters, digits and . _ - /")]
    BadText(String),
}

impl Labels {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether these hold every one of the required labels.
    pub fn satisfy(&self, required: &Self) -> bool {
        required.0.iter().all(|(key, value)| self.0.get(key) == Some(value))
    }

    pub fn check(&self) -> Result<(), LabelError> {
        if self.0.len() > MAX_LABELS {
            return Err(LabelError::TooMany(self.0.len()));
        }
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-/".contains(&byte);
        let is_bad = |text: &&String| !(1..=MAX_TEXT_BYTES).contains(&text.len()) || !text.bytes().all(is_plain);
        let bad = self.0.keys().chain(self.0.values()).find(is_bad);
        bad.map_or(Ok(()), |text| Err(LabelError::BadText(text.chars().take(2 * MAX_TEXT_BYTES).collect())))
    }
}

/// As in `disk=ssd, zone=a`.
impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(|(key, value)| format!("{key}={value}"))).join(", "))
    }
}
