//! What people type.

use chunkmill_common::identity::{Authority, Role, Secret, Token};
use chunkmill_dfs::{ChunkId, DfsPath, Settings, pattern};
use chunkmill_fuzz::Fuzz;
use chunkmill_mapreduce::ids::TaskId;
use chunkmill_streaming::hadoop::Request;

#[test]
fn fuzz_paths() {
    Fuzz::cases(2000).text(&["/logs//2024/./é.txt", "/a/b/", "/"], |text| {
        let Ok(path) = DfsPath::parse(text) else { return false };
        assert!(path.names().all(|name| !matches!(name, "" | "." | "..") && !name.contains('\0')));
        assert_eq!(DfsPath::parse(path.as_str()).as_ref(), Ok(&path));
        assert!(path.parent().is_none_or(|parent| path.relative_to(&parent) == path.name()));
        true
    });
}

#[test]
fn fuzz_patterns() {
    let names = |folder: &str, _: &str| match folder.len() {
        ..8 => ["a", "é-1", "_b"].map(String::from).into(),
        _ => Vec::new(),
    };
    Fuzz::cases(500).text(&["/*/[!a-c]?{-1,{x,\\,}}", "/[]a]*/**/", "/{a,é*}/\\[a"], |text| {
        let found = pattern::expand(text, |path| !pattern::is_pattern(path), names);
        found.inspect(|paths| assert!(paths.is_sorted())).is_ok()
    });
}

#[test]
fn fuzz_settings_and_ids() {
    let usual: Vec<_> = Settings::default().pairs().iter().map(|(key, value)| format!("{key}={value}")).collect();
    Fuzz::cases(2000).text(&usual, |text| {
        let Ok(settings) = Settings::parse([text]) else { return false };
        // A master stores them as text.
        let stored = settings.pairs().into_iter().map(|(key, value)| format!("{key}={value}"));
        assert_eq!(Settings::parse(stored).unwrap(), settings);
        true
    });
    Fuzz::cases(500).text(&[ChunkId::from_u128(u128::MAX / 7).to_string()], |text| text.parse::<ChunkId>().is_ok());
    Fuzz::cases(500).text(&["map-3", "REDUCE-00001"], |text| text.parse::<TaskId>().is_ok());
}

#[test]
fn fuzz_streaming_arguments() {
    let samples = [
        "-files|a#b,hdfs://h:1/c|-archives|file:///d.zip#e|-mapper|sh -c 'a \"b\"'|-cmdenv|A=b c|-numReduceTasks|3",
        "-D|a=${b}${b}|-Db=${c${a}}|-jobconf|mapred.job.name=${a}|-D|mapred.task.timeout=5|-reducer|aggregate",
        "-partitioner|KeyFieldBasedPartitioner|-Dmapred.text.key.partitioner.options=-k1.2,3.4|-mapper|cat",
        "-Dmapred.output.key.comparator.class=KeyFieldBasedComparator|-Dmapred.text.key.comparator.options=-k2,2nr -n",
        "-inputformat|NLineInputFormat|-Dmapred.line.input.format.linespermap=2|-Dmapred.min.split.size=9|-lazyOutput",
    ];
    let samples = samples.map(|flags| format!("-input|/in,{{a,b}}|-output|out|{flags}"));
    Fuzz::cases(1000)
        .text(&samples, |line| Request::parse(&line.split('|').map(String::from).collect::<Vec<_>>(), false).is_ok());
}

#[test]
fn fuzz_invitation_tokens() {
    let (cluster, masters) = (Authority::generate().unwrap().cluster_id(), vec!["[fd00::2]:7070".parse().unwrap()]);
    let token = Token { cluster, secret: Secret::generate(), role: Role::Node, masters };
    Fuzz::cases(1000)
        .text(&[token.to_string()], |text| text.parse::<Token>().inspect(|it| assert!(*it == token)).is_ok());
}
