//! Checked commands under the real shells.

use std::io::Write;
use std::process::{Command, Stdio};

use proptest::prelude::*;

use super::*;

const INPUT: &str = "b\na\nc\n";
/// Writes for ever, and fails as Python does when its pipe breaks.
const STUBBORN: &str = r#"awk 'BEGIN { system("trap \"\" PIPE; while echo y; do :; done"); exit 1 }' 2>/dev/null"#;

fn shells() -> impl Iterator<Item = &'static str> {
    ["/bin/sh", "/bin/bash"].into_iter().filter(|shell| std::path::Path::new(shell).exists())
}

/// What it prints, or which part of it failed with which status.
fn run(shell: &str, command: &str) -> Result<String, (String, i32)> {
    let folder = tempfile::tempdir().unwrap();
    let notes = folder.path().join("it's notes");
    let call = ShellCall::of(&[shell, "-c", command]).unwrap();
    let checked = InstrumentedCommand::new(command, &call, FinalStatus::EmptyResult, notes.to_str().unwrap());
    let mut child = Command::new(shell);
    child.args(["-c", &checked.text]).current_dir(&folder);
    let mut child = child.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let _need_not_read = child.stdin.take().unwrap().write_all(INPUT.as_bytes());
    let output = child.wait_with_output().unwrap();
    assert!(!String::from_utf8_lossy(&output.stderr).contains("yntax"), "{}: {output:?}", checked.text);
    match checked.failure(&std::fs::read_to_string(notes).unwrap_or_default()) {
        Some((part, status)) => Err((part.to_owned(), status)),
        None if output.status.success() => Ok(String::from_utf8(output.stdout).unwrap()),
        None => Err((String::new(), output.status.code().unwrap())),
    }
}

#[test]
fn a_failure_anywhere_in_a_pipeline_is_noticed() {
    for (command, part, status) in [
        ("false | sort", "false", 1),
        ("cat|false|sort", "false", 1),
        ("false | true", "false", 1),
        ("false | cat; echo done", "false", 1),
        ("cat | false; echo done", "false", 1),
        ("false | cat && echo done", "false", 1),
        ("false | grep x || [ $? = 1 ]", "false", 1),
        ("if false | grep -q x; then :; fi", "false", 1),
        ("(echo a; exit 3) | head -n 1", "(echo a; exit 3)", 3),
        ("{ cat; exit 3; } 2>/dev/null | sort", "{ cat; exit 3; } 2>/dev/null", 3),
        ("exec false | cat", "exec false", 1),
        ("sh -c 'kill -9 $$' | cat", "sh -c 'kill -9 $$'", 137),
        ("sh -c 'kill -PIPE $$' | cat", "sh -c 'kill -PIPE $$'", 141),
        ("cat missing | true", "cat missing", 1),
        ("grep x missing | sort", "grep x missing", 2),
        ("grep x missing", "", 2),
        ("echo missing | xargs grep x | sort", "xargs grep x", 123),
        ("echo \"$(false | cat)\"", "false", 1),
        ("x=`false | cat`; echo", "false", 1),
        ("f() { false | cat; }; f; echo", "false", 1),
        ("for x in false true; do $x | cat; done", "$x", 1),
        ("case a in a|b) false | cat;; esac", "false", 1),
        ("set -eu; { false; echo on; } | cat", "{ false; echo on; }", 1),
        ("set -e; cat | cmp -s - /dev/null; echo on", "", 1),
        ("{ [ a ] && false; } | cat", "{ [ a ] && false; }", 1),
        ("sh -c 'false | cat'", "false", 1),
        ("false | cat &", "false", 1),
        ("false > part & wait; cat part", "false > part", 1),
        ("cat <<END | false | cat\n'|\nEND", "false", 1),
        ("false | # why\n  cat", "false", 1),
        ("IFS=,; false | cat", "false", 1),
        ("true || true; false | cat", "false", 1),
        ("[ -f missing ] && cat", "", 1),
        ("xargs -I{} sh -c 'false {} | sort'", "false {}", 1),
        ("false | grep -v pipefail", "false", 1),
        ("f() { cat | false; }; f; echo done", "f", 1),
        ("f() { false | cat; }; f || true; f", "false", 1),
    ] {
        for shell in shells() {
            assert_eq!(run(shell, command), Err((part.to_owned(), status)), "{shell}: {command}");
        }
    }
}

#[test]
fn what_is_no_failure_succeeds_and_keeps_its_meaning() {
    for (command, printed) in [
        ("grep x", ""),
        ("exec grep x", ""),
        ("grep -c x", "0\n"),
        ("cat | LC_ALL=C /usr/bin/env grep x | wc -l", "0\n"),
        ("sort | grep x", ""),
        ("sort | grep x; echo on", "on\n"),
        ("true && (grep x)", ""),
        ("cat /dev/null | false || grep x", ""),
        ("grep -q x && echo found", ""),
        ("sh -c 'grep x' | cat", ""),
        ("f() { grep x; }; f | cat", ""),
        ("echo /dev/null | xargs -n 1 grep x", ""),
        ("n=$(cat | grep -c x); echo $n", "0\n"),
        ("yes | head -n 1", "y\n"),
        ("yes | tr y n | sed 1q", "n\n"),
        ("while :; do echo y; done | head -n 1", "y\n"),
        (&format!("{STUBBORN} | head -n 1"), "y\n"),
        (&format!("{STUBBORN} | cat | {{ read -r x; echo $x; }}"), "y\n"),
        ("grep -q a && echo yes || echo no", "yes\n"),
        ("grep -q x && echo yes || echo no", "no\n"),
        ("sort | grep -q x && echo yes || echo no", "no\n"),
        ("if sort | grep -q x; then echo yes; else echo no; fi", "no\n"),
        ("! sort | grep -q x", ""),
        ("sort | grep x; echo $?", "1\n"),
        ("false; printf '%s\\n' $? | cat", "1\n"),
        ("has() { sort | grep -q x; }; has || echo no", "no\n"),
        ("while read -r x; do [ $x = a ] || [ $x = b ] && echo $x; done | sort", "a\nb\n"),
        ("while read -r x; do echo $x | grep -q a && echo $x; done | sort", "a\n"),
        ("diff - /dev/null | grep -c '<'", "3\n"),
        ("false | cat || true", ""),
        ("{ false || :; } | cat", ""),
        ("false; cat", INPUT),
        ("x=1; echo $((x | 2)) '|' \\| \"a|b\" ${x#|} | cat", "3 | | a|b 1\n"),
        ("cat <<-'END' | sort\n\tfalse | cat\n\tEND\necho on", "false | cat\non\n"),
        ("echo a b >d; echo a | xargs -I@ grep @ d | sort", "a b\n"),
        ("echo a b >d; xargs -I X grep X d | sort", "a b\na b\n"),
        ("echo a >d; xargs -I{} sh -c 'grep {} d' | sort", "a\n"),
        ("echo a >d; find . -name d -exec grep x {} + | sort", ""),
        ("x=`sh -c 'seq 3 | grep -q x && echo yes || echo no'`; echo $x", "no\n"),
        ("f() { [ $1 = a ] && echo $1; }; while read -r x; do f $x; done | sort", "a\n"),
        ("f() { false | sort; }; f || true", ""),
        ("{ yes | cat; true; } | head -n 1", "y\n"),
        // The helper ends only after the pipeline has, unless it gives up.
        ("mkfifo f; { echo ready; timeout 30 cat f & } | head -n 1; timeout 30 sh -c 'echo >f'", "ready\n"),
        ("echo $(case a in a) echo b | cat;; esac)", "b\n"),
    ] {
        for shell in shells() {
            assert_eq!(run(shell, command), Ok(printed.to_owned()), "{shell}: {command}");
        }
    }
}

#[test]
fn the_syntax_of_bash_is_understood() {
    let script = "a=(x y); function f { [[ $1 =~ ^(x|z)$ && $1 < y ]] && echo $1; }
        for ((i = 0; i < 2; i++)); do (( i < 1 )) && f ${a[i]}; done |& cat <(echo $'\\'' | cat) - &>out; cat out";
    for shell in shells().filter(|shell| shell.ends_with("bash")) {
        assert_eq!(run(shell, script), Ok("'\nx\n".into()));
        assert_eq!(run(shell, &format!("{script}; cat <(false | cat)")), Err(("false".into(), 1)));
        let exported = "f() { echo $1 | tr a A | grep A | wc -l; }; export -f f; xargs -n1 bash -ec 'f $0'";
        assert_eq!(run(shell, exported), Ok("0\n1\n0\n".into()));
        assert_eq!(run(shell, "false | true; echo ${PIPESTATUS[0]}"), Ok("1\n".into()));
    }
}

#[test]
fn a_command_with_nothing_to_check_is_left_alone() {
    for command in ["python3 map.py", "a; b && c", "a | b || true", "a | (", "a | b & kill $!"] {
        assert_eq!(
            InstrumentedCommand::new(command, &ShellCall::plain(), FinalStatus::EmptyResult, "notes").text,
            command
        );
    }
}

#[test]
fn programs_are_told_from_their_arguments_and_files() {
    let found = simple_commands("f() { :; }; A=/a timeout 5 tool '/b c' </d >>/e | f; sh -c 'inner $(deep)'");
    let programs: Vec<_> = found.iter().filter_map(|command| command.program.as_deref()).collect();
    assert_eq!(programs, [":", "tool", "inner", "deep", "sh"]);
    let tool = found.iter().find(|command| command.program.as_deref() == Some("tool")).unwrap();
    assert_eq!(tool.arguments, ["/b c"]);
    assert_eq!(tool.other_words, ["A=/a", "timeout", "5", "/d"]);
    assert_eq!(tool.written, ["/e"]);
}

proptest! {
    #[test]
    fn no_text_makes_the_rewriting_panic(
        text in r#"(grep|exec|xargs|sh -c|if|then|fi|case|in|esac|\[\[|[ é'"`$(){}|&;<>!#=\\\n ]| | ){0,24}"#,
    ) {
        InstrumentedCommand::new(&text, &ShellCall::plain(), FinalStatus::EmptyResult, "notes");
        simple_commands(&text);
    }
}
