//! Which changes on this machine are seen, and which names keep a cluster from reusing work.

use std::fs;

use super::*;
use crate::{CommandInvocation, JobExt};

/// The words are cut at spaces.
fn job(command: &str) -> Job {
    let mut words = command.split(' ').map(str::to_owned);
    let invocation =
        CommandInvocation { program: words.next(), arguments: words.collect(), ..CommandInvocation::default() };
    Job::built_in("script").running(vec![invocation])
}

#[test]
fn a_change_to_a_named_file_or_to_what_it_imports_is_seen() {
    let folder = tempfile::tempdir().unwrap();
    let at = |text: &str| text.replace('@', folder.path().to_str().unwrap());
    let write = |name: &str, text: &str| {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, at(text))).unwrap();
    };
    write("map.py", "import helper\nfrom kit.text import f\nfor x in open(here + '/stop.txt'): open('@/log', 'a')");
    write("helper.py", "open('@/far away/table')");
    write("shipped.sh", "#!/bin/sh\ngrep -f @/stop.txt | tool");
    write("bin/tool", "#!/bin/sh");
    fs::set_permissions(at("@/bin/tool"), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    for name in ["stop.txt", "kit/text.py", "far away/table", "in/data", "other.py"] {
        write(name, "");
    }
    let script = job(&at("python9 @/map.py"));
    for (job, changed, is_seen) in [
        (&script, "map.py", true),
        (&script, "helper.py", true),
        (&script, "kit/text.py", true),
        (&script, "stop.txt", true),
        (&script, "far away/table", true),
        (&script, "in/data", false),
        (&script, "other.py", false),
        (&job(&at("x --words=@/stop.txt")), "stop.txt", true),
        (&job(&at("awk {getline<\"@/stop.txt\"}")), "stop.txt", true),
        (&job(&at("cat @/kit/*.txt")), "kit/new.txt", true),
        (&job(&at("cat @/not-yet")), "not-yet", true),
        (&job(&at("tee -a @/stop.txt")), "stop.txt", false),
        (&job("tool").env("PATH", at("@/bin")), "bin/tool", true),
        (&job("x").env("PYTHONPATH", at("/nowhere:@/kit")), "kit/text.py", true),
        (&job("x ~/text.py").env("HOME", at("@/kit")), "kit/text.py", true),
        (&job("sh shipped.sh").file(at("@/shipped.sh")), "stop.txt", true),
        (&job("python9 main.py").file(at("@/shipped.sh")), "stop.txt", true),
        (&job("sh shipped.sh").file(at("@/shipped.sh")).env("PATH", at("@/bin")), "bin/tool", true),
        (&job(&at("awk 1 @/kit/t*.py")), "kit/text.py", true),
        (&job(&at("grep -vFf@/stop.txt")), "stop.txt", true),
        (&Job::program("job").param("words", at("@/stop.txt")), "stop.txt", true),
        (&Job::built_in("grep").param("pattern", at("@/stop.txt")), "stop.txt", false),
    ] {
        let state = || find(job, Some(&|path, _| Ok(chunkmill_mapreduce_protocol::cache_keys::hash(&fs::read(path)?))));
        let before = state();
        assert!(before == state() && !matches!(before, Some(UnshippedFiles::Unseen(_))), "{job:?}: {before:?}");
        let text = fs::read_to_string(folder.path().join(changed)).unwrap_or_default();
        write(changed, &format!("{text}\n"));
        assert_eq!(state() != before, is_seen, "{changed} under {job:?}");
    }
    write("map.py", "sys.path.append(library)");
    assert!(matches!(find(&script, Some(&|_, _| Ok(0))), Some(UnshippedFiles::Unseen(_))));
}

#[test]
fn a_cluster_reuses_work_only_if_no_file_of_a_node_is_named() {
    for command in ["python3.12 map.py", "/bin/sh -n /dev/null", "awk /error/", "sed /a/d", "sort -t /", "cd ."] {
        assert_eq!(find(&job(command), None), None, "{command}");
    }
    assert_eq!(find(&job("own-tool").file("kit/own-tool"), None), None);
    for job in [
        job("python3 /scratch/map"),
        job("/opt/tool"),
        job("own-tool"),
        job("awk -f /scratch/map"),
        job("grep -vf /scratch/stop.txt"),
        job("sh ~ada/map.sh"),
        job("cat").env("WORDS", "/scratch/words"),
    ] {
        assert!(matches!(find(&job, None), Some(UnshippedFiles::Unseen(_))), "{job:?}");
    }
}
