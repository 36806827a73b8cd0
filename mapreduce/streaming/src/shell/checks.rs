//! Rewrites a shell command so that no failure in one of its pipelines goes unnoticed. It does no I/O.
//!
//! `pipefail` would not do: not every `sh` has it, it forgets the failure in `a | b; c`, and it takes both a `grep`
//! without a match and the `yes` in `yes | head` for failures. So each command of a pipeline is put into a subshell
//! that records a bad status in a notes file, and the command still runs under the shell that it was written for.
//!
//! A failure is ignored if the next command stopped reading early. The subshell can tell, because it still holds the
//! pipe: the reader has seen no end of input, so if the pipe is broken the reader left by its own choice.

use std::ops::Range;

use super::commands::ShellCall;
use super::parser::parse;
use super::syntax::{AndOr, Command, List, Part, ShellPipeline, Word, walk};

/// Status 1 from one of these means that nothing matched.
const SEARCHES: [&str; 22] = [
    "grep",
    "egrep",
    "fgrep",
    "rgrep",
    "zgrep",
    "zegrep",
    "zfgrep",
    "bzgrep",
    "bzegrep",
    "bzfgrep",
    "xzgrep",
    "xzegrep",
    "xzfgrep",
    "lzgrep",
    "zstdgrep",
    "pcregrep",
    "pcre2grep",
    "ugrep",
    "rg",
    "ag",
    "ack",
    "look",
];
/// Status 1 from one of these is the answer "no".
const TEST_COMMANDS: [&str; 9] = ["test", "[", "[[", "((", "let", "expr", "read", "cmp", "diff"];
/// On a broken pipe these always die of SIGPIPE, so any other bad status of theirs is a real failure.
const DIE_ON_SIGPIPE: [&str; 5] = ["echo", "printf", "cat", "tail", "yes"];
/// These may end without reading all their input.
const MAY_STOP_READING: [&str; 10] = ["head", "grep", "sed", "awk", "read", "dd", "true", "false", ":", "echo"];
/// A command that contains one of these checks its own pipelines, and is not rewritten.
const OWN_CHECKS: [&str; 3] = ["o pipefail", "PIPESTATUS", "lastpipe"];
const SIGPIPE_STATUS: i32 = 128 + 13;
const KILLED_STATUSES: Range<i32> = 129..193;

/// The shell functions that the checks call. They are on one line, so that the shell's messages keep their line
/// numbers. `_chunkmill_watch` takes the command's number, or `-` if its status is not to be recorded; whether it may
/// write to a pipe; and whether to keep its input open until a byte comes that it did not read. The last keeps the
/// writer's pipe from breaking in `false | true`.
const FUNCTIONS: &str = concat!(
    r#"_chunkmill_watch() { trap '_chunkmill_note $? '"$1 $2 $3" EXIT; }; "#,
    r#"_chunkmill_note() { if [ "$1" != 0 ] && [ "$2" != - ] && [ -z "${_chunkmill_ignored-}" ]; then "#,
    r#"if [ "$3" = true ] && ! (echo) 2>/dev/null; then set -- "$@" broken; else set -- "$@" whole; fi; "#,
    r#"echo "$2 $1 $5" >>NOTES || kill -s KILL $$; fi; "#,
    r#"if [ "$4" = true ]; then exec >&-; command -p dd bs=1 count=1 >/dev/null 2>&1 || :; fi; exit "$1"; }; "#,
    r#"_chunkmill_return() { return "$1"; }; "#,
    r#"_chunkmill_unless_no() { set -- "$?"; [ "$1" = 1 ] || return "$1"; }; "#,
);
/// A function that the script exports with `export -f` may call our functions, so those are exported too.
const EXPORTS: &str = "export -f _chunkmill_watch _chunkmill_note _chunkmill_return _chunkmill_unless_no; ";
/// Turns status 1 into 0, since `xargs` and `find` report a search without a match just like one that failed.
const UNLESS_NO_MATCH: &str = r#"sh -c '"$0" "$@" || [ $? = 1 ]' "#;
/// All the text that the checks insert, apart from the functions. An `xargs` or `find` placeholder must
/// not occur in it.
const CHECK_WORDS: &str = "( 0123456789 ); exit; if then : else fi { true || false && _chunkmill_status=$?; }";

/// What becomes of a command's exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    /// The script looks at it, as in `if`, before `&&` or through `$?`. It must stay as it is.
    Tested,
    /// The next command's status overwrites it, as before `;`.
    Dropped,
    /// The shell would drop it, so our subshell records it.
    Noted,
    /// It becomes the status of the whole command.
    Final,
}

/// How to treat a search, such as `grep`, that ends the whole command and matches nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FinalStatus {
    EmptyResult,
    /// Status 1, as under Hadoop.
    Unchanged,
}

/// A command with its checks.
pub struct InstrumentedCommand {
    pub text: String,
    /// The commands that are checked, indexed by their number in the notes file.
    watched: Vec<Watched>,
}

struct Watched {
    text: String,
    dies_of_broken_pipe: bool,
}

impl InstrumentedCommand {
    /// `notes` is the path of the file in which the shell records failures.
    pub fn new(command: &str, call: &ShellCall, final_status: FinalStatus, notes: &str) -> Self {
        let (functions, mut watched) = (FUNCTIONS.replace("NOTES", &quote(notes)), Vec::new());
        let status = if final_status == FinalStatus::EmptyResult { Status::Final } else { Status::Tested };
        let text = rewrite(command, call, status, &functions, &mut watched);
        Self { text: text.unwrap_or_else(|| command.to_owned()), watched }
    }

    /// The real failure in `notes` that comes first in the command's text, and its status. Broken pipes are ignored.
    pub fn failure(&self, notes: &str) -> Option<(&str, i32)> {
        let failures = notes.lines().filter_map(|line| {
            let mut fields = line.split(' ');
            let (number, status): (usize, i32) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
            let may_be_broken_pipe = status == SIGPIPE_STATUS
                || !(self.watched.get(number)?.dies_of_broken_pipe || KILLED_STATUSES.contains(&status));
            (!may_be_broken_pipe || fields.next() != Some("broken")).then_some((number, status))
        });
        let (number, status) = failures.min_by_key(|&(number, _)| number)?;
        Some((&self.watched.get(number)?.text, status))
    }
}

/// Returns `text` with the checks added, or `None` if it needs none.
fn rewrite(
    text: &str,
    call: &ShellCall,
    status: Status,
    functions: &str,
    watched: &mut Vec<Watched>,
) -> Option<String> {
    let list = parse(text, call.is_bash).filter(|_| !OWN_CHECKS.iter().any(|word| text.contains(word)))?;
    let mut features = ScriptFeatures { exits_on_error: call.exits_on_error, ..ScriptFeatures::default() };
    walk(&list, &mut |command| features.learn(command));
    let mut rewriter = Rewriter { text, features, functions, watched, edits: Vec::new() };
    rewriter.list(&list, status);

    let (mut edits, mut rewritten, mut copied) = (rewriter.edits, functions.to_owned(), 0);
    if call.is_bash && text.contains("export -f") {
        rewritten += EXPORTS;
    }
    edits.sort_by_key(|(span, _)| (span.start, span.end));
    for (span, replacement) in &edits {
        rewritten.extend([&text[copied..span.start], replacement]);
        copied = span.end;
    }
    (!edits.is_empty()).then(|| rewritten + &text[copied..])
}

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r#"'"'"'"#))
}

/// Facts about a whole script that affect how each of its commands is rewritten.
#[derive(Default)]
struct ScriptFeatures<'a> {
    exits_on_error: bool,
    kills: bool,
    /// It has a `wait` without arguments, which succeeds whatever became of the processes.
    waits_for_all: bool,
    functions: Vec<&'a str>,
    /// The functions that end with a search.
    searches: Vec<&'a str>,
    /// The functions that end with a test, perhaps followed by `&&`.
    questions: Vec<&'a str>,
    /// The functions whose status is always that of the last command of a pipeline.
    pipelines: Vec<&'a str>,
}

impl<'a> ScriptFeatures<'a> {
    fn learn(&mut self, command: &'a Command) {
        let is_errexit = |word: &Word| word.text == "errexit" || word.text.starts_with('-') && word.text.contains('e');
        match command.program() {
            "set" => self.exits_on_error |= command.words.iter().any(is_errexit),
            "kill" | "pkill" | "killall" => self.kills = true,
            "trap" => self.kills |= command.words.iter().any(|word| word.text.contains("kill")),
            "wait" => self.waits_for_all |= command.words.len() == 1,
            _ => {}
        }
        let [(Part::Function(name), body)] = &command.parts[..] else { return };
        self.functions.push(name);
        let Some(pipelines @ [.., last]) = last_item(body).map(|item| &item.pipelines[..]) else { return };
        let mut returns = false;
        walk(body, &mut |command| returns |= command.program() == "return");
        if self.is_search(last.last()) {
            self.searches.push(name);
        } else if pipelines.iter().any(|it| self.is_question(it.last()) || self.is_search(it.last())) {
            self.questions.push(name);
        } else if pipelines.len() == 1 && last.commands.len() > 1 && !last.is_negated && !returns {
            self.pipelines.push(name);
        }
    }

    fn is_question(&self, command: &Command) -> bool {
        TEST_COMMANDS.contains(&command.program()) || self.questions.contains(&command.program())
    }

    fn is_search(&self, command: &Command) -> bool {
        let program = command.program();
        SEARCHES.contains(&program)
            || self.searches.contains(&program)
            || program == "git" && command.words.iter().any(|word| word.text == "grep")
    }
}

/// The item whose status becomes that of the list, looking into braces.
fn last_item(list: &List) -> Option<&AndOr> {
    let item = list.last()?;
    match &item.pipelines.last()?.last().parts[..] {
        [(Part::Body, body)] => last_item(body),
        _ => Some(item),
    }
}

/// Whether the command starts a background process, which may keep the pipe open long after the reader has finished.
fn starts_background(command: &Command) -> bool {
    let mut items = command.parts.iter().flat_map(|(_, list)| list);
    items.any(|item| item.in_background || item.pipelines.iter().flat_map(|it| &it.commands).any(starts_background))
}

struct Rewriter<'a> {
    text: &'a str,
    features: ScriptFeatures<'a>,
    functions: &'a str,
    watched: &'a mut Vec<Watched>,
    /// Replacements in `text`. Those at the same position are applied in this order.
    edits: Vec<(Range<usize>, String)>,
}

impl Rewriter<'_> {
    fn insert(&mut self, at: usize, text: impl Into<String>) {
        self.edits.push((at..at, text.into()));
    }

    fn list(&mut self, list: &List, last_status: Status) {
        for (index, item) in list.iter().enumerate() {
            match list.get(index + 1).map(|next| &self.text[next.span.clone()]) {
                _ if item.in_background => self.background(item),
                Some(next) if next.contains("$?") || matches!(next, "exit" | "return") => {
                    self.and_or(item, Status::Tested);
                }
                Some(_) if self.features.exits_on_error => self.and_or(item, Status::Tested),
                Some(_) => self.and_or(item, Status::Dropped),
                None => self.and_or(item, last_status),
            }
        }
    }

    /// A subshell around a background command would take its place in `$!`, and hold the output that it redirects.
    fn background(&mut self, item: &AndOr) {
        let text = &self.text[item.span.clone()];
        let is_awaited = self.features.waits_for_all || !text.contains('>');
        match &item.pipelines[..] {
            _ if self.features.kills => {}
            [only] if is_awaited && !self.text.contains("$!") && !text.contains("<&") => {
                self.pipeline(only, Status::Noted, true);
            }
            _ => self.and_or(item, Status::Tested),
        }
    }

    fn and_or(&mut self, item: &AndOr, status: Status) {
        let AndOr { pipelines, operators, .. } = item;
        let after_or = |index: usize| index > 0 && operators[index - 1].is_or;
        let is_true = |index: usize| matches!(&self.text[pipelines[index].span.clone()], "true" | ":");
        // The status of all that precedes `|| true` is ignored on purpose.
        let first_checked = (0..pipelines.len()).rfind(|&index| after_or(index) && is_true(index)).unwrap_or(0);
        // Only a pipeline that no `||` follows can give the list a bad status.
        let first_decisive = (0..pipelines.len()).rfind(|&index| after_or(index)).unwrap_or(0);
        let is_condition = |index: &usize| {
            let pipeline = &pipelines[*index];
            let is_watched = *index == operators.len() && pipeline.commands.len() > 1 && !pipeline.is_negated;
            !is_watched && self.may_exit_1(pipeline, status)
        };
        // `a && b` becomes `if a; then b; else ...; fi`, which succeeds if `a` exits with status 1.
        let conditions = Vec::from_iter((first_decisive..pipelines.len()).filter(is_condition));
        for &index in &conditions {
            self.insert(if index == first_decisive { item.span.start } else { pipelines[index].span.start }, "if ");
            let exec = pipelines[index].last().words.first().filter(|word| word.text == "exec");
            self.edits.extend(exec.map(|exec| (exec.span.clone(), String::new())));
        }
        // In `f || true`, failures of the pipelines within the function `f` are ignored too.
        if let ([call, _], 1) = (&pipelines[..], first_checked)
            && call.commands.iter().any(|command| self.features.functions.contains(&command.program()))
            && !self.text[call.span.clone()].contains("$?")
        {
            self.insert(item.span.start, "{ _chunkmill_ignored=1; ");
            self.insert(item.span.end, "; _chunkmill_ignored=; } ");
        }
        for (index, pipeline) in pipelines.iter().enumerate().skip(first_checked) {
            let (operator, says_no) = (operators.get(index), conditions.contains(&index));
            let is_tested = operator.is_some() || says_no || pipeline.is_negated;
            self.pipeline(pipeline, if is_tested { Status::Tested } else { status }, false);
            match operator {
                Some(operator) if says_no => self.edits.push((operator.span.clone(), "; then ".into())),
                None if says_no => self.insert(item.span.end, "; then :"),
                _ => {}
            }
        }
        conditions.iter().for_each(|_| self.insert(item.span.end, "; else _chunkmill_unless_no; fi "));
    }

    /// Whether status 1 from the pipeline is not a failure. A failed test at the end of the whole command still is one.
    fn may_exit_1(&self, pipeline: &ShellPipeline, status: Status) -> bool {
        let is_search = !pipeline.is_negated && self.features.is_search(pipeline.last());
        match status {
            Status::Tested | Status::Dropped => false,
            Status::Final => is_search,
            Status::Noted => is_search || pipeline.is_negated || self.features.is_question(pipeline.last()),
        }
    }

    /// Adds checks to each command of a pipeline. With `always`, it does so even if there is only one command.
    fn pipeline(&mut self, pipeline: &ShellPipeline, status: Status, always: bool) {
        let commands = &pipeline.commands;
        if commands.len() == 1 && !always {
            return self.lone_command(&commands[0], status);
        }
        for (index, command) in commands.iter().enumerate() {
            let (writes, program) = (index + 1 < commands.len(), command.program());
            let status = if writes || status == Status::Dropped { Status::Noted } else { status };
            let lingers = index > 0
                && MAY_STOP_READING.contains(&program)
                && !DIE_ON_SIGPIPE.contains(&commands[index - 1].program())
                && !commands[..index].iter().any(starts_background);
            // `echo` cannot fail, and is often piped once for each line.
            let is_noted = status != Status::Tested && program != "echo";
            if !is_noted && !lingers {
                self.command(command, Status::Tested);
                continue;
            }
            let number = if is_noted { self.watched.len().to_string() } else { "-".into() };
            let text = self.text[command.span.clone()].to_owned();
            // The last command writes to a pipe too if its pipeline lies within another, as in `{ a | b; c; } | head`.
            let watch = format!("_chunkmill_watch {number} {} {lingers}", status == Status::Noted);
            // The command must find `$?` as it was.
            let watch = match text.contains("$?") {
                true => format!(r#"_chunkmill_status=$?; {watch}; _chunkmill_return "$_chunkmill_status" && :"#),
                false => watch,
            };
            self.watched.push(Watched { text, dies_of_broken_pipe: DIE_ON_SIGPIPE.contains(&program) });
            self.insert(command.span.start, format!(" ( {watch}; ( "));
            self.watched_command(command, status);
            self.insert(command.span.end, " ); exit ) ");
        }
    }

    /// A function cannot tell whether the status of its last pipeline will be tested, so the check goes on the call.
    fn lone_command(&mut self, command: &Command, status: Status) {
        if status != Status::Dropped || !self.features.pipelines.contains(&command.program()) {
            return self.command(command, status);
        }
        let (number, text) = (self.watched.len(), self.text[command.span.clone()].to_owned());
        self.watched.push(Watched { text, dies_of_broken_pipe: false });
        self.insert(command.span.start, "{ ");
        self.command(command, status);
        self.insert(command.span.end, format!(" || (_chunkmill_note $? {number} true false); }} "));
    }

    fn watched_command(&mut self, command: &Command, status: Status) {
        let is_question = status == Status::Noted && self.features.is_question(command);
        if status == Status::Tested || !(is_question || self.features.is_search(command)) {
            return self.command(command, status);
        }
        self.insert(command.span.start, "( ");
        self.command(command, Status::Tested);
        self.insert(command.span.end, " ) || _chunkmill_unless_no");
    }

    fn command(&mut self, command: &Command, status: Status) {
        // A command that only assigns has the status of its substitution.
        let only_assigns = command.words.is_empty() && command.parts.is_empty();
        for list in command.all_words().flat_map(|word| &word.substitutions) {
            self.list(list, if only_assigns { status } else { Status::Dropped });
        }
        for (part, list) in &command.parts {
            self.list(list, if *part == Part::Body { status } else { Status::Tested });
        }
        let repeated = command.repeated();
        let survives = |added: &str| repeated.as_ref().is_none_or(|repeated| !added.contains(repeated.placeholder));
        if let Some((call, word)) =
            command.inner_command().filter(|_| survives(self.functions) && survives(CHECK_WORDS))
            && let Some(rewritten) = rewrite(&word.text, &call, status, self.functions, self.watched)
        {
            self.edits.push((word.span.clone(), quote(&rewritten)));
        }
        // After `-exec ... \;`, the status is a condition of `find`.
        let counts = command.program() == "xargs" || command.words.last().is_some_and(|last| last.text == "+");
        if let Some(program) = repeated.as_ref().map(|repeated| &repeated.words[0])
            && SEARCHES.contains(&program.base_name())
            && counts
            && survives(UNLESS_NO_MATCH)
            && matches!(status, Status::Noted | Status::Final)
        {
            self.insert(program.span.start, UNLESS_NO_MATCH);
        }
    }
}
