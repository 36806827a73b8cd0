//! Puts paths in the place of `{in}` and `{out}`, so that no file's name can become a part of the command's code.
//!
//! A placeholder that is a word of the command, or an unquoted part of one, becomes a quoted variable. Anywhere else,
//! as in `sh -c 'wc {in}'`, another interpreter reads it, whose quoting is unknown. Such a command is given paths that
//! need no quoting in any language.

use crate::shell::{SimpleCommand, simple_commands, word_spans};

pub const IN: &str = "{in}";
pub const OUT: &str = "{out}";
pub const IN_VARIABLE: &str = "CHUNKMILL_IN";
pub const OUT_VARIABLE: &str = "CHUNKMILL_OUT";
/// These join their arguments and have a shell read the result, or read text with quotes and spaces of their own.
const EVALUATORS: [&str; 6] = ["eval", "ssh", "parallel", "watch", "su", "xargs"];
/// These run their standard input unless they are given a script.
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "ash", "ksh", "zsh"];

pub struct Template {
    command: String,
    /// Whether the paths go into the command's text, and so must be [plain](super::paths::is_plain).
    pub needs_plain_paths: bool,
}

impl Template {
    pub fn new(command: String) -> Self {
        let is_quotable = |word: &&str| {
            let is_alone =
                |quote| matches!(word.strip_prefix(quote).and_then(|it| it.strip_suffix(quote)), Some(IN | OUT));
            is_alone('"') || is_alone('\'') || !word.contains(['"', '\'', '\\', '$', '`', '('])
        };
        let words = word_spans(&command).into_iter().map(|span| &command[span]);
        let quotable: usize = words.filter(is_quotable).map(|word| placeholders(word).count()).sum();
        let evaluates = simple_commands(&command).iter().any(may_evaluate);
        Self { needs_plain_paths: evaluates || quotable != placeholders(&command).count(), command }
    }

    pub fn has(&self, placeholder: &str) -> bool {
        placeholders(&self.command).any(|(_, found)| found == placeholder)
    }

    /// The text for the shell. It expects the paths in [`IN_VARIABLE`] and [`OUT_VARIABLE`] too.
    pub fn fill(&self, input: &str, output: &str) -> String {
        let (mut filled, mut done) = (String::new(), 0);
        for (start, placeholder) in placeholders(&self.command) {
            let (path, variable) = if placeholder == IN { (input, IN_VARIABLE) } else { (output, OUT_VARIABLE) };
            let (before, after) = (&self.command[done..start], &self.command[start + placeholder.len()..]);
            let is_quoted = ['"', '\''].iter().any(|&quote| before.ends_with(quote) && after.starts_with(quote));
            let quotes = usize::from(is_quoted && !self.needs_plain_paths);
            filled += &before[..before.len() - quotes];
            filled += &if self.needs_plain_paths { path.to_owned() } else { format!("\"${variable}\"") };
            done = start + placeholder.len() + quotes;
        }
        filled + &self.command[done..]
    }

    /// The command as the user wrote it.
    pub fn text(&self) -> &str {
        &self.command
    }
}

/// Whether the command may take other words for code, as in `sudo ssh host wc {in}` or `echo wc {in} | sh`.
fn may_evaluate(command: &SimpleCommand) -> bool {
    let is_among = |names: &[&str], word: &String| names.contains(&word.rsplit('/').next().unwrap_or_default());
    let is_shell = command.program.as_ref().is_some_and(|program| is_among(&SHELLS, program));
    // The code after `-c` is among the arguments only if it has expansions, as in `f={in}; sh -c "wc $f"`.
    let has_script = command.arguments.first().is_some_and(|first| !first.starts_with('-'));
    let has_fixed_code = command.arguments.first().is_some_and(|first| first == "-c")
        && command.arguments.get(1).is_none_or(|next| !next.contains(['$', '`']));
    is_shell && !has_script && !has_fixed_code
        || command.program.iter().chain(&command.arguments).any(|word| is_among(&EVALUATORS, word))
}

/// Each placeholder, with its offset. `${in}` is the shell's own.
fn placeholders(text: &str) -> impl Iterator<Item = (usize, &'static str)> {
    let starts = text.match_indices('{').map(|(start, _)| start).filter(|&start| !text[..start].ends_with('$'));
    starts.filter_map(|start| Some((start, [IN, OUT].into_iter().find(|it| text[start..].starts_with(it))?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(command: &str) -> String {
        Template::new(command.into()).fill("/a", "/b").replace("CHUNKMILL_", "")
    }

    #[test]
    fn a_word_of_the_command_becomes_a_quoted_variable() {
        assert_eq!(fill("sh run.sh {in}"), r#"sh run.sh "$IN""#);
        assert_eq!(fill(r#"sh -c 'wc "$1"' sh {in}"#), r#"sh -c 'wc "$1"' sh "$IN""#);
        assert_eq!(fill("gzip -c {in} >{out}.gz"), r#"gzip -c "$IN" >"$OUT".gz"#);
        assert_eq!(fill(r#"dd if={in} <'{in}' >"{out}" ${in}"#), r#"dd if="$IN" <"$IN" >"$OUT" ${in}"#);
        assert_eq!(fill(r#"echo "it's $(basename {in})""#), r#"echo "it's $(basename "$IN")""#);
    }

    #[test]
    fn text_for_another_interpreter_gets_the_paths_themselves() {
        assert_eq!(fill("sh -c 'wc {in}' > {out}"), "sh -c 'wc /a' > /b");
        assert_eq!(fill(r#"python3 -c "open('{in}')""#), r#"python3 -c "open('/a')""#);
        assert_eq!(fill("python3 - <<'END'\nopen('{in}')\nEND"), "python3 - <<'END'\nopen('/a')\nEND");
        assert_eq!(fill("eval cat {in}"), "eval cat /a");
        for command in ["echo wc {in} | sh", "echo {in} | xargs wc", "sudo ssh b wc {in}", r#"f={in}; sh -c "wc $f""#] {
            assert_eq!(fill(command), command.replace(IN, "/a"));
        }
    }
}
