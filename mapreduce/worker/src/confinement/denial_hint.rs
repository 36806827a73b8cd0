//! Tells the owner of a failed task which setting would have allowed the path that its error names.
//!
//! The error is what the user's own program printed, so it can only be searched as text.

use std::path::Path;

use super::view::{Content, FileAccess, View};
use super::{Confinement, Scope};

const WRITE_ERRORS: &[&str] = &["read-only file system", "permission denied", "operation not permitted"];
const READ_ERRORS: &[&str] = &["no such file", "not found", "nonexistent", "not installed", "not exist", "cannot open"];
const WHERE: &str = "under [node] in the node's daemon.toml";

/// A sentence to add to the error. It depends on the path alone, so it does not tell whether anything is there.
pub fn hint(confinement: &Confinement, error: &str) -> Option<String> {
    let view = View::of(confinement);
    let has = |line: &str, phrases: &[&str]| phrases.iter().any(|it| line.to_lowercase().contains(it));
    let of_path = error.lines().rev().find_map(|line| {
        let may_be_a_write = has(line, WRITE_ERRORS);
        let words = line.split(|letter: char| letter.is_whitespace() || "'\"`‘’:;,()[]=".contains(letter));
        let paths = words.filter(|word| word.starts_with('/') && (may_be_a_write || has(line, READ_ERRORS)));
        // A line often starts with the path of the program that printed it.
        let after_program =
            paths.filter(|word| !line.trim_start().starts_with(&format!("{word}:")) || !is_shown(&view, word));
        after_program
            .rev()
            .find_map(|path| explain_gpu(confinement, path).or_else(|| explain(&view, path, may_be_a_write)))
    });
    let lacks_program = confinement.scope == Scope::AllowList && has(error, &["node's path", "not installed on"]);
    of_path.or_else(|| {
        lacks_program.then(|| format!("Tasks see only the system's folders, and those in task-read {WHERE}."))
    })
}

fn is_shown(view: &View, path: &str) -> bool {
    matches!(content(view, path), Some(Content::Machine(_)))
}

/// Links such as `/bin` are followed as far as the view has them.
fn content<'a>(view: &'a View, path: &str) -> Option<&'a Content> {
    let through_link = |(link, target): (&std::path::PathBuf, _)| {
        Some(link.parent()?.join(target).join(Path::new(path).strip_prefix(link).ok()?))
    };
    view.content(&view.links.iter().find_map(through_link).unwrap_or_else(|| path.into()))
}

fn explain_gpu(confinement: &Confinement, path: &str) -> Option<String> {
    let is_among = |devices: &[std::path::PathBuf]| devices.iter().any(|device| device == Path::new(path));
    (is_among(&confinement.confiner.policy.gpus) && !is_among(&confinement.gpus))
        .then(|| format!("{path} is a GPU, and a task can open only those that --gpus has given it."))
}

fn explain(view: &View, path: &str, may_be_a_write: bool) -> Option<String> {
    let to_allow = format!("An administrator can add it to task-read or task-write {WHERE}.");
    match content(view, path) {
        Some(Content::Hidden) => {
            Some(format!("{path} is among the machine's secrets, which no setting shows to tasks."))
        }
        None => Some(format!("Tasks do not see {path}. {to_allow}")),
        Some(Content::Folder(_)) if !may_be_a_write => {
            Some(format!("A task has a /tmp of its own, and does not see the node's {path}. {to_allow}"))
        }
        Some(Content::Machine(FileAccess::Read)) if may_be_a_write && view.scope == Scope::AllowList => {
            Some(format!("Tasks may only read {path}. An administrator can add it to task-write {WHERE}."))
        }
        _ => None,
    }
}
