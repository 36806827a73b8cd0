//! Reads shell commands, to notice failures that the shell would drop and to tell which files they name.

mod checks;
mod commands;
mod parser;
mod syntax;
#[cfg(test)]
mod tests;

pub use checks::{FinalStatus, InstrumentedCommand};
pub use commands::{SHELL, ShellCall, SimpleCommand, simple_commands, word_spans};
