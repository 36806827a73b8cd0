//! What a simple command runs: its program, and the commands that it hands to another shell.

use std::ops::Range;
use std::sync::OnceLock;

use super::parser::parse;
use super::syntax::{Command, Part, Word, walk};

/// The shell that runs scripts.
pub const SHELL: &str = "/bin/sh";

/// Programs that run the command that follows their options, and pass on its exit status.
const LAUNCHERS: [&str; 10] =
    ["env", "command", "exec", "nice", "ionice", "nohup", "stdbuf", "time", "timeout", "busybox"];
/// The options of `xargs` whose value may be the next word.
const XARGS_VALUES: [&str; 8] = ["-a", "-d", "-E", "-I", "-L", "-n", "-P", "-s"];
const READING_REDIRECTIONS: [&str; 2] = ["<", "<>"];

/// A command line of the form `sh -c COMMAND`.
pub struct ShellCall {
    /// The index of COMMAND among the words.
    pub index: usize,
    pub is_bash: bool,
    /// Whether `-e` is among the options.
    pub exits_on_error: bool,
}

impl ShellCall {
    /// Also returns `None` for a shell with `-o pipefail`, which checks its own pipelines.
    pub fn of(words: &[impl AsRef<str>]) -> Option<Self> {
        let is_bash = match words.first()?.as_ref().rsplit('/').next()? {
            "sh" => sh_is_bash(),
            "bash" => true,
            "dash" | "ash" => false,
            _ => return None,
        };
        let options: Vec<_> = words[1..].iter().map_while(|word| word.as_ref().strip_prefix('-')).collect();
        let has = |letter| options.iter().any(|option| !option.starts_with('-') && option.contains(letter));
        let index = options.len() + 1;
        (has('c') && !has('o') && !has('O') && index < words.len()).then(|| Self {
            index,
            is_bash,
            exits_on_error: has('e'),
        })
    }

    /// The shell call that runs a script's own command.
    pub fn plain() -> Self {
        Self { index: 2, is_bash: sh_is_bash(), exits_on_error: false }
    }
}

fn sh_is_bash() -> bool {
    static IS_BASH: OnceLock<bool> = OnceLock::new();
    *IS_BASH.get_or_init(|| std::fs::canonicalize(SHELL).is_ok_and(|shell| shell.ends_with("bash")))
}

impl AsRef<str> for Word {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

impl Command {
    /// Its words from the program on, without a launcher such as `env A=1` or `timeout 5`.
    pub(super) fn launched(&self) -> &[Word] {
        let belongs_to_launcher = |word: &Word| {
            LAUNCHERS.contains(&word.base_name())
                || word.text.contains('=')
                || word.text.starts_with(|first: char| first == '-' || first.is_ascii_digit())
        };
        match self.words.first() {
            Some(first) if LAUNCHERS.contains(&first.base_name()) => {
                &self.words[self.words.iter().take_while(|word| belongs_to_launcher(word)).count()..]
            }
            _ => &self.words,
        }
    }

    /// Empty for a compound command.
    pub(super) fn program(&self) -> &str {
        self.launched().first().map_or("", Word::base_name)
    }

    /// The command that it runs for each of many files, as `xargs` or `find -exec`.
    pub(super) fn repeated(&self) -> Option<Repeated<'_>> {
        let (mut words, mut placeholder) = (self.launched().get(1..)?, "{}");
        match self.program() {
            "find" => words = &words[words.iter().position(|word| word.text.starts_with("-exec"))? + 1..],
            "xargs" => {
                while let [option, rest @ ..] = words
                    && option.text.starts_with('-')
                {
                    let value = rest.first().filter(|_| XARGS_VALUES.contains(&&option.text[..]));
                    let attached = ["-I", "-i", "--replace="].iter().find_map(|name| option.text.strip_prefix(name));
                    let given = attached.map(|attached| value.map_or(attached, |value| &value.text));
                    placeholder = given.filter(|given| !given.is_empty()).unwrap_or(placeholder);
                    words = &rest[usize::from(value.is_some())..];
                }
            }
            _ => return None,
        }
        (!words.is_empty()).then_some(Repeated { words, placeholder })
    }

    /// The word that it gives to another shell as a command, if that is known before it runs.
    pub(super) fn inner_command(&self) -> Option<(ShellCall, &Word)> {
        let words = self.repeated().map_or(self.launched(), |repeated| repeated.words);
        let call = ShellCall::of(words)?;
        let word = &words[call.index];
        (!word.has_expansions).then_some((call, word))
    }
}

pub(super) struct Repeated<'a> {
    /// Never empty.
    pub words: &'a [Word],
    /// The text, such as `{}`, that is replaced by a file's name. It must not occur in anything that we insert.
    pub placeholder: &'a str,
}

/// One program that a shell command runs. Words come without their quotes, and with expansions as written.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct SimpleCommand {
    /// Absent where no program is run, as in an assignment or the call of a function.
    pub program: Option<String>,
    pub arguments: Vec<String>,
    /// Assignments, the words of loops, and the files after `<`.
    pub other_words: Vec<String>,
    /// The files after `>` and `>>`.
    pub written: Vec<String>,
}

/// Where the words of a shell command are in its text, those of its `$(...)` too. Text that cannot be parsed has none.
pub fn word_spans(whole: &str) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    if let Some(list) = parse(whole, sh_is_bash()) {
        walk(&list, &mut |command| spans.extend(command.all_words().map(|word| word.span.clone())));
    }
    spans
}

/// Lists the simple commands in a shell command. Text that cannot be parsed is returned as one word.
pub fn simple_commands(whole: &str) -> Vec<SimpleCommand> {
    let Some(list) = parse(whole, true).or_else(|| parse(whole, false)) else {
        return vec![SimpleCommand { other_words: vec![whole.to_owned()], ..SimpleCommand::default() }];
    };
    let (mut found, mut functions) = (Vec::new(), Vec::new());
    walk(&list, &mut |command| {
        if let [(Part::Function(name), _)] = &command.parts[..] {
            functions.push(name);
        }
        let text = |word: &Word| word.text.clone();
        let (launcher, launched) = command.words.split_at(command.words.len() - command.launched().len());
        let mut simple = SimpleCommand {
            program: launched.first().map(text).filter(|program| !functions.contains(&program)),
            arguments: launched.iter().skip(1).map(text).collect(),
            other_words: command.assignments.iter().chain(launcher).chain(&command.subjects).map(text).collect(),
            written: Vec::new(),
        };
        for redirection in &command.redirections {
            let reads = READING_REDIRECTIONS.contains(&redirection.operator);
            if reads { &mut simple.other_words } else { &mut simple.written }.push(text(&redirection.target));
        }
        if let Some(repeated) = command.repeated() {
            found.push(SimpleCommand { program: Some(text(&repeated.words[0])), ..SimpleCommand::default() });
        }
        if let Some((_, inner)) = command.inner_command() {
            simple.arguments.retain(|argument| *argument != inner.text);
            found.extend(simple_commands(&inner.text));
        }
        // The lines of a here-document are somewhere in the text that follows.
        if command.redirections.iter().any(|redirection| redirection.operator.starts_with("<<")) {
            simple.other_words.push(whole[command.span.start..].to_owned());
        }
        found.push(simple);
    });
    found
}
