//! The text of an error whose own type cannot be sent.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

/// The innermost cause within a typed error, such as a failed RPC between two nodes. It is only for display: a receiver
/// matches on the enum around it, never on this text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
pub struct ErrorText(String);

impl ErrorText {
    pub fn of(error: impl Display) -> Self {
        Self(error.to_string())
    }
}
