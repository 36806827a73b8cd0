//! Names the usual reasons why a script does not run, which shells and the kernel report only as "not found".

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use rustix::process::Signal;

use super::launch::{Invocation, ScriptCommand};

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ksh", "zsh"];
const INTERPRETERS: [(&str, &str); 5] =
    [(".py", "python3"), (".pl", "perl"), (".rb", "ruby"), (".js", "node"), (".awk", "awk -f")];
/// Shell keywords that are followed by a command.
const COMMAND_KEYWORDS: [&str; 10] = ["if", "then", "else", "elif", "while", "until", "do", "exec", "env", "time"];

/// Describes how a process ended, as the second half of an error message.
pub fn ending(status: ExitStatus) -> String {
    match (status.code(), status.signal()) {
        (Some(code), _) => match signal_name(code - 128) {
            Some(name) => format!("exited with status {code}, a shell's way to report signal {} ({name})", code - 128),
            None => format!("exited with status {code}"),
        },
        (None, Some(signal)) => match signal_name(signal) {
            Some(name) => format!("was killed by signal {signal} ({name})"),
            None => format!("was killed by signal {signal}"),
        },
        (None, None) => format!("ended with {status}"),
    }
}

fn signal_name(number: i32) -> Option<&'static str> {
    Some(match Signal::from_named_raw(number)? {
        Signal::HUP => "SIGHUP",
        Signal::INT => "SIGINT",
        Signal::QUIT => "SIGQUIT",
        Signal::ILL => "SIGILL",
        Signal::TRAP => "SIGTRAP",
        Signal::ABORT => "SIGABRT",
        Signal::BUS => "SIGBUS",
        Signal::FPE => "SIGFPE",
        Signal::KILL => "SIGKILL",
        Signal::SEGV => "SIGSEGV",
        Signal::PIPE => "SIGPIPE",
        Signal::ALARM => "SIGALRM",
        Signal::TERM => "SIGTERM",
        Signal::XCPU => "SIGXCPU",
        Signal::XFSZ => "SIGXFSZ",
        Signal::SYS => "SIGSYS",
        _ => return None,
    })
}

/// Why the process could not be started.
pub fn could_not_start(launch: &ScriptCommand, error: &io::Error) -> String {
    let Invocation::Words(words) = &launch.invocation else { return error.to_string() };
    match launch.locate(&words[0]) {
        Some(program) => flaw_in_first_line(launch, &words[0], &program).unwrap_or_else(|| error.to_string()),
        None => missing_command(launch, &words[0]),
    }
}

/// A reason for a failure that would hold for any input.
pub fn could_not_run(launch: &ScriptCommand, stderr_tail: &str) -> Option<String> {
    // A program is reported missing only if standard error says so too, since `commands` only approximates the shell.
    let complains_of = |word: &str, complaints: &[&str]| {
        let mut lines = stderr_tail.lines().filter(|line| complaints.iter().any(|complaint| line.contains(complaint)));
        lines.any(|line| {
            let mut names = line.split([' ', ':', '\'', '"', '`', '(', ')', '‘', '’']);
            names.any(|name| name.strip_suffix(word).is_some_and(|lead| lead.is_empty() || lead.ends_with('/')))
        })
    };
    commands(&launch.invocation).into_iter().find_map(|words| {
        let (&first, arguments) = words.split_first()?;
        let Some(program) = launch.locate(first) else {
            return complains_of(first, &["not found", "No such file"]).then(|| missing_command(launch, first));
        };
        if complains_of(first, &["not found", "yntax error"])
            && let Some(why) = missing_shebang(first, &program)
        {
            return Some(why);
        }
        if launch.on_path(first).is_none() && complains_of(first, &["not found"]) && !first.contains('/') {
            let flaw = flaw_in_first_line(launch, first, &program);
            return flaw.or(Some(format!("{first} is in the task's folder, which is not on PATH; write ./{first}")));
        }
        let script =
            arguments.iter().find(|word| !word.starts_with('-')).filter(|_| SHELLS.contains(&base_name(first)));
        let unshipped = |word: &&&str| {
            !Path::new(word).exists() && complains_of(word, &["No such file", "cannot open", "Can't open"])
        };
        flaw_in_first_line(launch, first, &program)
            .or_else(|| script.filter(|name| first_line(Path::new(name)).ends_with("\r\n")).map(|name| crlf(name)))
            .or_else(|| arguments.iter().find(unshipped).map(|word| missing_file(launch, word)))
    })
}

/// A likely reason for a failure that may depend on the input.
pub fn hint(launch: &ScriptCommand, status: ExitStatus, stderr_tail: &str) -> Option<String> {
    let last_program = commands(&launch.invocation).last().and_then(|words| words.first()).map(|word| base_name(word));
    let is_hadoops = matches!(launch.invocation, Invocation::Words(_));
    if is_hadoops && status.code() == Some(1) && matches!(last_program, Some("grep" | "egrep" | "fgrep")) {
        return Some("grep does so when no line matches; set -D stream.non.zero.exit.is.failure=false".to_owned());
    }
    let flag = shipping_flag(launch);
    stderr_tail.contains("No such file").then(|| format!("a task's folder holds only what is shipped with {flag}"))
}

/// The program and arguments of each simple command, roughly.
fn commands(invocation: &Invocation) -> Vec<Vec<&str>> {
    match invocation {
        Invocation::Words(words) => vec![words.iter().map(String::as_str).collect()],
        Invocation::Shell(text) => {
            let commands = text.split(['|', '&', ';', '(', ')', '\n']).map(|command| {
                let words = command.split_whitespace().map(|word| word.trim_matches(['\'', '"']));
                let words = words.filter(|word| !word.is_empty());
                words.skip_while(|word| word.contains('=') || COMMAND_KEYWORDS.contains(word)).collect::<Vec<_>>()
            });
            commands.filter(|words| !words.is_empty()).collect()
        }
    }
}

/// The shell reads any script without a `#!` line as its own, whatever the extension says.
fn missing_shebang(name: &str, program: &Path) -> Option<String> {
    let (_, interpreter) = INTERPRETERS.iter().find(|(extension, _)| name.ends_with(extension))?;
    let has_shebang = first_line(program).trim_start_matches('\u{feff}').starts_with("#!");
    (!has_shebang).then(|| format!("{name} has no #! line, so the shell read it; write \"{interpreter} {name}\""))
}

fn flaw_in_first_line(launch: &ScriptCommand, name: &str, program: &Path) -> Option<String> {
    let line = first_line(program);
    if line.starts_with("\u{feff}#!") {
        return Some(format!("{name} has a byte-order mark before its #! line; save it without one"));
    }
    let shebang = line.strip_prefix("#!")?;
    if shebang.ends_with("\r\n") {
        return Some(crlf(name));
    }
    let mut words = shebang.split_whitespace();
    let mut interpreter = words.next()?;
    if Path::new(interpreter).exists() {
        let through_env = base_name(interpreter) == "env";
        interpreter = words.next().filter(|word| through_env && !word.starts_with('-'))?;
        if Path::new(interpreter).is_file() || launch.on_path(interpreter).is_some() {
            return None;
        }
    }
    Some(format!(
        "the interpreter {interpreter}, which the #! line of {name} names, is not installed on this node; \
         install it or change that line"
    ))
}

/// The file's first line, with its line end. Empty if the file cannot be read.
fn first_line(path: &Path) -> String {
    let mut start = Vec::new();
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(256).read_to_end(&mut start));
    }
    String::from_utf8_lossy(&start).split_inclusive('\n').next().unwrap_or_default().to_owned()
}

fn crlf(name: &str) -> String {
    format!("{name} has Windows (CRLF) line ends, which break its #! line or its shell; convert it with dos2unix")
}

fn missing_command(launch: &ScriptCommand, word: &str) -> String {
    if word.contains('/') {
        return missing_file(launch, word);
    }
    let flag = shipping_flag(launch);
    format!("the command {word} was not found on this node's PATH; install it there, or ship it with {flag}")
}

fn missing_file(launch: &ScriptCommand, word: &str) -> String {
    let (name, flag) = (base_name(word), shipping_flag(launch));
    if Path::new(name).is_file() {
        format!("{word} was not found; a shipped file is in the task's folder under its own name, so write ./{name}")
    } else if word.starts_with('/') {
        format!("{word} was not found on this node; install it there, or ship it with {flag} and write ./{name}")
    } else {
        format!("{word} was not found in the task's folder; ship it with {flag} {word}")
    }
}

fn shipping_flag(launch: &ScriptCommand) -> &'static str {
    match launch.invocation {
        Invocation::Shell(_) => "--file",
        Invocation::Words(_) => "-files",
    }
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
