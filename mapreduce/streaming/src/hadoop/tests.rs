//! Hadoop's rules, from a command line to the bytes of the part files, on the real engine and real processes.

use std::time::Duration;

use chunkmill_task::in_memory::{InMemoryJob, InMemoryResults};
use chunkmill_task::job_registry::JobRegistry;

use super::{Request, Shipped, Store, Submission};

const BY_FIELDS: &str = "-Dmapred.output.key.comparator.class=org.apache.hadoop.mapred.lib.KeyFieldBasedComparator";

/// `flags` is cut at spaces; each of `more` is one word.
fn parse(flags: &str, more: &[&str]) -> Result<Submission, String> {
    let words = flags.split(' ').filter(|word| !word.is_empty()).chain(more.iter().copied());
    match Request::parse(&words.map(String::from).collect::<Vec<_>>(), false) {
        Ok(Request::Run(submission)) => Ok(*submission),
        Ok(Request::Help) => Err("help".into()),
        Err(error) => Err(error.to_string()),
    }
}

fn submission(flags: &str, more: &[&str]) -> Submission {
    parse(&format!("-input /in -output /out {flags}"), more).unwrap()
}

fn trial(flags: &str, more: &[&str]) -> InMemoryJob {
    let Submission { setup, reducers, .. } = submission(flags, more);
    InMemoryJob::new(crate::register(JobRegistry::new()), setup).reducers(reducers)
}

fn output(flags: &str, more: &[&str], input: &str) -> String {
    trial(flags, more).file("/in/a", input).run().unwrap().text()
}

fn parts(results: &InMemoryResults) -> Vec<&str> {
    results.files().map(|(name, _)| name).collect()
}

#[test]
fn flags_come_in_any_order_and_what_hadoop_drops_is_kept_or_named() {
    let flags = "-input a,b{1,2} c -files x#y -mapper cat -mapper sort -files z -file v w -input a -output o";
    let job = parse(flags, &["-numReduceTasks", "3", "-D", "mapred.reduce.tasks=9", "-jobconf", "mapred.job.name=n"]);
    let job = job.unwrap();
    assert_eq!(job.inputs, ["a", "b{1,2}", "c", "a"]);
    assert_eq!(job.files.iter().map(|file| &file.name).collect::<Vec<_>>(), ["y", "z", "v", "w"]);
    assert_eq!((job.reducers, job.name.as_deref()), (3, Some("n")));
    assert_eq!(job.note.unwrap(), "no effect on this job: every -mapper but the first");
    assert_eq!(submission("-numReduceTasks 3 -reducer NONE", &[]).reducers, 0);
}

#[test]
fn tuning_gets_one_note_and_the_users_own_settings_none() {
    let job =
        submission("-Dmapreduce.map.memory.mb=9 -Dyarn.x=1 -Dmy.own=1 -libjars a.jar -Dmapred.task.timeout=5", &[]);
    assert_eq!(job.note.unwrap(), "no effect on this job: -libjars, mapreduce.map.memory.mb, yarn.x");
    assert_eq!(job.task_timeout, Some(Duration::from_millis(5)));
    assert_eq!(submission("-mapper cat", &[]).note, None);
    assert_eq!(submission("-Dmapreduce.task.timeout=0", &[]).task_timeout, None);
}

#[test]
fn settings_that_leave_the_output_as_it_is_are_accepted() {
    for setting in [
        "mapreduce.map.skip.maxrecords=0",
        "mapreduce.input.pathFilter.class=",
        "mapreduce.fileoutputcommitter.marksuccessfuljobs=TRUE",
        "mapreduce.map.env=HADOOP_MAPRED_HOME=/opt/hadoop",
        "mapreduce.job.output.value.class=org.apache.hadoop.io.Text",
        "mapred.input.format.class=org.apache.hadoop.mapred.TextInputFormat",
        "my.own.class=first",
    ] {
        submission("-D", &[setting]);
    }
}

#[test]
fn a_failure_in_a_shells_pipeline_counts_unless_statuses_are_ignored() {
    let mapper = ["-mapper", "sh -c 'false | cat'"];
    assert!(trial("", &mapper).file("/in/a", "a\n").run().unwrap_err().to_string().contains("`false` exited"));
    assert_eq!(output("-Dstream.non.zero.exit.is.failure=false", &mapper, "a\n"), "");
}

#[test]
fn what_cannot_be_done_is_refused_by_name() {
    for (flags, named) in [
        ("-mapper com.acme.Tokens", "com.acme.Tokens"),
        ("-partitioner com.acme.ByDay", "com.acme.ByDay"),
        ("-inputformat SequenceFileAsTextInputFormat", "SequenceFileAsTextInputFormat"),
        ("-outputformat com.acme.Many", "com.acme.Many"),
        ("-inputreader StreamXmlRecordReader,begin=<a>", "StreamXmlRecordReader"),
        ("-Dmapred.output.key.comparator.class=com.acme.Order", "com.acme.Order"),
        ("-Dmapred.output.compress=true -Dmapred.output.compression.codec=SnappyCodec", "SnappyCodec"),
        ("-io typedbytes", "typedbytes"),
        ("-Dmapreduce.input.pathFilter.class=com.acme.Logs", "mapreduce.input.pathFilter.class"),
        ("-Dmapred.output.value.groupfn.class=com.acme.ByUser", "mapred.output.value.groupfn.class"),
        ("-Dstream.map.output.reader.class=com.acme.Reader", "stream.map.output.reader.class"),
        ("-Dmapreduce.input.linerecordreader.line.maxlength=80", "line.maxlength"),
        ("-Dmapreduce.input.fileinputformat.inputdir=/more", "-input"),
        ("-Dmapreduce.map.env=HADOOP_HOME=/h,LANG=C", "-cmdenv"),
        ("-Dmapreduce.reduce.env.LANG=C", "-cmdenv"),
        ("-Daggregate.max.num.unique.values=5", "aggregate.max.num.unique.values"),
        ("-Dmapreduce.job.reduces=many", "mapreduce.job.reduces"),
        ("-mapper python3 map.py", "map.py"),
        ("-maper cat", "-maper"),
        ("-cmdenv A", "-cmdenv"),
        ("-reducer", "-reducer"),
        ("-conf /no/such.xml", "/no/such.xml"),
        ("-input file:///local", "file:///local"),
    ] {
        let error = parse(&format!("-input /in -output /out {flags}"), &[]).unwrap_err();
        assert!(error.contains(named), "{flags}: {error}");
    }
    assert!(parse("-output /out", &[]).unwrap_err().contains("-input"));
    assert!(parse("-input /in", &[]).unwrap_err().contains("-output"));
}

#[test]
fn uris_choose_the_store() {
    assert_eq!(parse("-input file:///a -output file:/b", &[]).unwrap().store, Store::Local);
    assert_eq!(parse("-fs local -input a -output b", &[]).unwrap().store, Store::Local);
    let job = submission("-files hdfs://host/lib/a.txt#codes -cacheArchive /lib/env.zip", &[]);
    let stored = |path: &str, name: &str| [Shipped { store: Store::Dfs, path: path.into(), name: name.into() }];
    assert_eq!(job.files, stored("/lib/a.txt", "codes"));
    assert_eq!(job.archives, stored("/lib/env.zip", "env.zip"));
}

#[test]
fn the_separator_is_written_even_before_an_empty_value() {
    assert_eq!(output("-mapper cat", &[], "b\r\na\t1\t2\rc"), "a\t1\t2\nb\t\nc\t\n");
    assert_eq!(output("-mapper cat -reducer NONE -Dmapred.textoutputformat.separator=\\t", &[], "b\n"), "b\\t\n");
    assert_eq!(output("-mapper cat -Dmapred.textoutputformat.separator=", &[], "b\n"), "b\t\n");
    assert_eq!(output("-mapper cat -reducer NONE -Dstream.map.output=keyonlytext", &[], "b\na\t\n"), "b\na\t\n");
    assert_eq!(output("", &["-mapper", r"printf b\ra\r\n\r"], ""), "\t\na\t\nb\t\n");
}

#[test]
fn each_pipe_has_a_separator_of_its_own() {
    let flags = "-inputformat KeyValueTextInputFormat -Dstream.map.input.field.separator=1 \
                 -Dstream.map.output.field.separator=1 -Dstream.reduce.input.field.separator=2: \
                 -Dstream.reduce.output.field.separator=: -Dmapred.textoutputformat.separator=3";
    assert_eq!(output(flags, &["-mapper", "cat", "-reducer", "cat"], "k\tv\n"), "k23v\n");
}

#[test]
fn offsets_are_keys_where_hadoop_makes_them_so() {
    let input = "ninebytes\nb\na\n".repeat(8);
    assert!(output("", &[], &input).starts_with("0\tninebytes\n10\tb\n12\ta\n14\tninebytes\n"));
    assert_eq!(output("-mapper cat -Dstream.map.input.ignoreKey=false", &[], "b\r\na\n"), "0\tb\n3\ta\n");
    assert_eq!(output("-reducer cat", &[], "b\na\t1\n"), "a\t1\nb\t\n");
    let results = trial("-numReduceTasks 2", &[]).file("/in/a", "ab\nc\n").run().unwrap();
    assert_eq!(results.file("part-00001").unwrap(), b"3\tc\n");
}

#[test]
fn input_is_bytes_unless_it_is_marked_as_utf16() {
    let results =
        trial("-mapper cat", &[]).file("/in/a", b"\xff\t\0\n\x80\n").file("/in/b", b"\xff\xfea\0\n\0").run().unwrap();
    assert_eq!(results.file("part-00000").unwrap(), b"a\t\n\x80\t\n\xff\t\0\n");
    let error = trial("-mapper cat", &[]).file("/in/a.snappy", "?").run().unwrap_err();
    assert!(error.to_string().contains("/in/a.snappy"));
}

#[test]
fn keys_that_tie_keep_their_text() {
    let options = ["-Dmapred.text.key.comparator.options=-k2,2nr", "-Dmap.output.key.field.separator=."];
    let sorted = output(&format!("-mapper cat -reducer cat {BY_FIELDS}"), &options, "z\nb.2\ta\nc.10\na.02\n");
    assert_eq!(sorted, "c.10\t\nb.2\ta\na.02\t\nz\t\n");
}

#[test]
fn a_count_of_partition_fields_beats_the_options() {
    let flags = "-mapper cat -numReduceTasks 7 -partitioner KeyFieldBasedPartitioner -lazyOutput \
                 -Dstream.num.map.output.key.fields=2 -Dmapred.text.key.partitioner.options=-k2,2";
    let run = |more| trial(flags, more).file("/in/a", "a\tb\na\tc\n").run().unwrap();
    assert_eq!(parts(&run(&[])), ["part-00000", "part-00001"]);
    assert_eq!(parts(&run(&["-Dnum.key.fields.for.partition=1"])), ["part-00006"]);
}

#[test]
fn a_combiner_is_cut_by_the_reduce_settings_and_keeps_its_partition() {
    let flags = "-mapper cat -numReduceTasks 2 -Dstream.reduce.output.field.separator=:";
    let results = trial(flags, &["-combiner", "sed s/.*/k:&/"]).file("/in/a", "a\t1\nb\t2\n").run().unwrap();
    assert_eq!(results.text(), "k\ta\t1\nk\tb\t2\n");
    assert_eq!(results.file("part-00001").unwrap(), b"k\tb\t2\n");
}

#[test]
fn aggregates_are_exact_across_spills_and_maps() {
    let input: String = (0..3000).map(|n| format!("LongValueSum:s:um\t{n}\nUniqValueCount:u\t{}\n", n % 70)).collect();
    let job = trial("-mapper cat -reducer aggregate", &[]).engine(16 << 10, false).split_bytes(50_000);
    assert_eq!(job.file("/in/a", input).run().unwrap().text(), "s:um\t4498500\nu\t70\n");
}

#[test]
fn a_script_sees_settings_and_its_split() {
    let show = "sh -c 'echo $a_b $c $map_input_file $mapreduce_map_input_start+$map_input_length $mapred_tip_id'";
    let more = ["-mapper", show, "-cmdenv", "c=two words"];
    let job = trial("-reducer NONE -Da.b=${mapred.reduce.tasks} -Dc=hidden", &more).split_bytes(4);
    let expected =
        "0 two words dfs:/in/a 0+4 task_trial_0001_m_000000\t\n0 two words dfs:/in/a 4+2 task_trial_0001_m_000001\t\n";
    assert_eq!(job.file("/in/a", "ab\ncd\n").run().unwrap().text(), expected);
}

#[test]
fn a_reducer_without_input_is_not_heard_but_must_succeed() {
    let reducer = ["-reducer", "sh -c 'echo x; echo reporter:counter:g,n,1 >&2'"];
    let results = trial("-mapper true", &reducer).file("/in/a", "a\n").run().unwrap();
    assert_eq!((results.file("part-00000"), results.counter("g", "n")), (Some(&b""[..]), 0));
    assert!(trial("-mapper true -reducer false", &[]).file("/in/a", "a\n").run().is_err());
}

#[test]
fn an_ignored_exit_status_excuses_neither_a_kill_nor_a_missing_program() {
    let run =
        |mapper| trial("-Dstream.non.zero.exit.is.failure=false", &["-mapper", mapper]).file("/in/a", "a\n").run();
    assert_eq!(run("sh -c 'cat; exit 9'").unwrap().text(), "a\t\n");
    assert!(run("sh -c 'kill -9 $$'").unwrap_err().to_string().contains("SIGKILL"));
    assert!(run("no-such-program").unwrap_err().to_string().contains("no-such-program was not found"));
}
