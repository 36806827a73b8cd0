//! Translates the arguments of `hadoop fs` into an action.

use chunkmill_streaming::hadoop::{Store, locate};

#[derive(Debug, PartialEq)]
pub enum FsAction {
    /// The same, in the words of `dfs`.
    Dfs(Vec<String>),
    List(LsOptions),
    Usage {
        paths: Vec<String>,
        summarize: bool,
        human: bool,
    },
    TestSize {
        path: String,
        empty: bool,
    },
    Touch(Vec<String>),
}

#[derive(Debug, PartialEq)]
pub struct LsOptions {
    pub paths: Vec<String>,
    pub recursive: bool,
    pub folders_themselves: bool,
    pub paths_only: bool,
    pub human: bool,
}

/// Which of a command's operands are local, and which are in the DFS.
#[derive(Clone, Copy)]
enum Operands {
    Remote,
    /// With none, the user's home.
    RemoteOrHome,
    /// The last is in the DFS. With only one, the target is the user's home.
    Upload,
    /// The last is local. With only one, the target is the working folder.
    Download,
    /// A number, and then paths in the DFS.
    Numbered,
}

/// Hadoop's flags, each with that of `dfs`. Those that have none ask for what is done anyway, or has no meaning here.
type FlagTable = &'static [(&'static str, Option<&'static str>)];

/// The start of the `dfs` command line, and how the rest is found.
fn equivalent(name: &str) -> Option<(&'static str, FlagTable, Operands)> {
    use Operands::{Download, Numbered, Remote, RemoteOrHome, Upload};
    const FORCE: (&str, Option<&str>) = ("-f", Some("-f"));
    const SKIP_TRASH: (&str, Option<&str>) = ("-skipTrash", Some("--skip-trash"));
    const HUMAN: (&str, Option<&str>) = ("-h", Some("-h"));
    Some(match name {
        "ls" => ("ls", &[("-R", Some("-R")), ("-d", Some("-d")), ("-C", Some("-C")), HUMAN], RemoteOrHome),
        "lsr" => ("ls -R", &[HUMAN], RemoteOrHome),
        "du" => ("du", &[("-s", Some("-s")), HUMAN], RemoteOrHome),
        "dus" => ("du -s", &[HUMAN], RemoteOrHome),
        "put" | "copyFromLocal" => ("put -r", &[FORCE, ("-p", None), ("-d", None), ("-l", None)], Upload),
        "appendToFile" => ("append", &[], Upload),
        "get" | "copyToLocal" => ("get -r", &[FORCE, ("-p", None), ("-ignoreCrc", None)], Download),
        "getmerge" => ("getmerge -f", &[("-skip-empty-file", None)], Download),
        "cat" => ("cat", &[("-ignoreCrc", None)], Remote),
        "text" => ("cat --text", &[("-ignoreCrc", None)], Remote),
        "head" => ("head -q -c 1024", &[], Remote),
        "tail" => ("tail -q -c 1024", &[], Remote),
        "mkdir" => ("mkdir", &[("-p", Some("-p"))], Remote),
        "rm" => ("rm", &[FORCE, ("-r", Some("-r")), ("-R", Some("-r")), SKIP_TRASH], Remote),
        "rmr" => ("rm -r", &[SKIP_TRASH], Remote),
        "mv" => ("mv", &[], Remote),
        "cp" => ("cp -r", &[FORCE, ("-p", None), ("-d", None)], Remote),
        "test" => {
            let flags = &[("-e", Some("-e")), ("-d", Some("-d")), FORCE, ("-s", Some("-s")), ("-z", Some("-z"))];
            ("test", flags, Remote)
        }
        "touchz" => ("touchz", &[], Remote),
        "setrep" => ("setrep", &[("-R", None)], Numbered),
        _ => return None,
    })
}

/// Also returns the command's name. `in_dfs` makes a path absolute.
pub fn translate<'a>(words: &[&'a str], in_dfs: impl Fn(&str) -> String) -> Result<(&'a str, FsAction), String> {
    let (replicas, words) = generic_options(words);
    let (first, words) = words.split_first().ok_or("\"hadoop fs\" needs a command; see \"hadoop fs -help\"")?;
    let name = first.strip_prefix('-').unwrap_or_default();
    let (start, known, operands) =
        equivalent(name).ok_or_else(|| format!("\"hadoop fs {first}\" is not offered; see \"hadoop fs -help\""))?;

    let mut line: Vec<&str> = start.split(' ').collect();
    let flags = words.iter().take_while(|word| word.starts_with('-') && !["-", "--"].contains(word)).count();
    let (flags, rest) = words.split_at(flags);
    for flag in flags {
        let found = known.iter().find(|(theirs, _)| theirs == flag);
        let (_, ours) = found.ok_or_else(|| format!("{first} has no option {flag} here; see \"hadoop fs -help\""))?;
        line.extend(ours.filter(|ours| !line.contains(ours)));
    }
    if line[0] == "put" {
        line.extend(replicas.iter().flat_map(|number| ["--replicas", number]));
    }
    let mut paths = operands.resolve(rest.strip_prefix(&["--"]).unwrap_or(rest), in_dfs)?;
    if paths.is_empty() {
        return Err(format!("{first} needs a path; see \"hadoop fs -help\""));
    }

    let has = |flag| line.contains(&flag);
    let human = has("-h");
    let action = match line[0] {
        "ls" => {
            let (recursive, folders_themselves, paths_only) = (has("-R"), has("-d"), has("-C"));
            FsAction::List(LsOptions { paths, recursive, folders_themselves, paths_only, human })
        }
        "du" => FsAction::Usage { paths, summarize: has("-s"), human },
        "touchz" => FsAction::Touch(paths),
        "test" if matches!(line[1..], ["-s" | "-z"]) && paths.len() == 1 => {
            FsAction::TestSize { path: paths.remove(0), empty: has("-z") }
        }
        _ => FsAction::Dfs(line.iter().chain(&["--"]).map(ToString::to_string).chain(paths).collect()),
    };
    Ok((name, action))
}

/// Passes over the options that may precede any command. Of all settings, only the number of copies has a meaning.
fn generic_options<'w, 'a>(mut words: &'w [&'a str]) -> (Option<&'a str>, &'w [&'a str]) {
    let mut replicas = None;
    loop {
        let setting;
        (setting, words) = match words {
            ["-D", setting, rest @ ..] => (*setting, rest),
            [joined, rest @ ..] if joined.starts_with("-D") => (&joined[2..], rest),
            ["-conf", _, rest @ ..] => ("", rest),
            ["-fs", uri, rest @ ..] if matches!(locate(uri), Ok((Some(Store::Dfs), _))) => ("", rest),
            _ => return (replicas, words),
        };
        replicas = setting.strip_prefix("dfs.replication=").or(replicas);
    }
}

impl Operands {
    fn resolve(self, words: &[&str], in_dfs: impl Fn(&str) -> String) -> Result<Vec<String>, String> {
        let mut words = words.to_vec();
        if let (Self::RemoteOrHome, 0) | (Self::Upload | Self::Download, 1) = (self, words.len()) {
            words.push(".");
        }
        let resolve = |(index, word): (usize, &&str)| {
            let is_last = index + 1 == words.len();
            let store = match self {
                Self::Numbered if index == 0 => return Ok(word.to_string()),
                Self::Upload if !is_last => Store::Local,
                Self::Download if is_last => Store::Local,
                _ => Store::Dfs,
            };
            match (locate(word).map_err(|error| error.to_string())?, store) {
                ((_, ""), _) => Err("a path is empty".to_owned()),
                ((None | Some(Store::Dfs), path), Store::Dfs) => Ok(in_dfs(if path == "." { "" } else { path })),
                ((None | Some(Store::Local), path), Store::Local) => Ok(path.to_owned()),
                (_, Store::Dfs) => Err(format!("{word} is a local path, and one in the DFS is needed there")),
                (_, Store::Local) => Err(format!("{word} is in the DFS, and a local path is needed there")),
            }
        };
        words.iter().enumerate().map(resolve).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn action(line: &str) -> Result<FsAction, String> {
        let in_dfs = |path: &str| if path.starts_with('/') { path.to_owned() } else { format!("/user/u/{path}") };
        translate(&line.split(' ').collect::<Vec<_>>(), in_dfs).map(|(_, action)| action)
    }

    #[test]
    fn commands_become_those_of_dfs() {
        for (theirs, ours) in [
            ("-rm -R -r -f -skipTrash hdfs://host:8020/a b", "rm -r -f --skip-trash -- /a /user/u/b"),
            ("-D dfs.replication=2 -Dx=y -put -p file:///a - hdfs:///b", "put -r --replicas 2 -- /a - /b"),
            ("-copyFromLocal a", "put -r -- a /user/u/"),
            ("-fs hdfs://host -get /a", "get -r -- /a ."),
            ("-get -- -a -b", "get -r -- /user/u/-a -b"),
            ("-setrep -R 2 a", "setrep -- 2 /user/u/a"),
        ] {
            assert_eq!(action(theirs), Ok(FsAction::Dfs(ours.split(' ').map(String::from).collect())));
        }
    }

    #[test]
    fn what_cannot_be_done_is_named() {
        for (line, reason) in [
            ("-chmod 600 /a", "-chmod"),
            ("-getmerge -nl /a b", "-nl"),
            ("-rm file:///a", "local path"),
            ("-fs file:/// -rm /a", "-fs"),
            ("-rm -r ", "empty"),
            ("-cat s3a://bucket/a", "s3a:"),
            ("-cat", "needs a path"),
        ] {
            assert!(action(line).unwrap_err().contains(reason), "{line}");
        }
    }
}
