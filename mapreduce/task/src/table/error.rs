//! The error of a value or a type that does not fit its column.

/// A value or a type does not fit its column.
#[derive(Debug, thiserror::Error)]
#[error("the column {column:?} {problem}")]
pub struct ColumnError {
    /// The path to it, such as `user.name`.
    pub column: String,
    /// The rest of the sentence.
    pub problem: String,
}

impl ColumnError {
    /// An error that the callers place with [`within`](Self::within).
    pub fn new(problem: impl Into<String>) -> Self {
        Self { column: String::new(), problem: problem.into() }
    }

    /// The same error, seen from the object that has the member `name`.
    #[must_use]
    pub fn within(self, name: &str) -> Self {
        let column = if self.column.is_empty() { name.to_owned() } else { format!("{name}.{}", self.column) };
        Self { column, ..self }
    }
}

/// The start of a value, for a message.
pub fn abridged(text: &str) -> String {
    let end = text.floor_char_boundary(60);
    format!("{}{}", &text[..end], if end < text.len() { "..." } else { "" })
}
