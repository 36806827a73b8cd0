//! Finds columns by name, quickly if rows list them in the same order.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::error::ColumnError;

/// The names of a table's columns or of an object's members, in order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
pub struct ColumnNames {
    names: Vec<String>,
    positions: HashMap<String, usize>,
    /// The position after the one that was found last.
    expected: usize,
}

impl ColumnNames {
    /// The names in order.
    pub fn as_slice(&self) -> &[String] {
        &self.names
    }

    /// The position of a column that a schema must have. `is_filled` says whether the row has given it a value already.
    #[inline(always)]
    pub fn position_to_fill(&mut self, name: &str, is_filled: impl Fn(usize) -> bool) -> Result<usize, ColumnError> {
        match self.position(name) {
            None => Err(ColumnError::new("is not in the output's schema; name it in --schema")),
            Some(position) if is_filled(position) => Err(ColumnError::new("comes twice in one row; rename one")),
            Some(position) => Ok(position),
        }
    }

    #[inline(always)]
    pub(super) fn position(&mut self, name: &str) -> Option<usize> {
        let is_expected = self.names.get(self.expected).is_some_and(|expected| expected == name);
        let position = if is_expected { self.expected } else { self.look_up(name)? };
        self.expected = if position + 1 == self.names.len() { 0 } else { position + 1 };
        Some(position)
    }

    fn look_up(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    /// Adds a new name, and returns its position.
    pub(super) fn push(&mut self, name: String) -> usize {
        self.positions.insert(name.clone(), self.names.len());
        self.names.push(name);
        self.names.len() - 1
    }
}

impl From<Vec<String>> for ColumnNames {
    fn from(names: Vec<String>) -> Self {
        Self { positions: names.iter().cloned().zip(0..).collect(), names, expected: 0 }
    }
}

impl From<ColumnNames> for Vec<String> {
    fn from(columns: ColumnNames) -> Self {
        columns.names
    }
}
