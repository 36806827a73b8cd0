//! Stories of storage failures.
