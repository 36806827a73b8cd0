//! `chunkmill hadoop`, as a shell script uses it. `tests/hadoop/mrjob.sh` has mrjob use it.

use chunkmill_tests::{Cluster, program};

const SCRIPT: &str = r#"
set -e
export HADOOP_USER_NAME=u PATH=$PWD:$PATH
hadoop version | head -n 1
printf 'b\na\nb\n' >'two words'
gzip <'two words' >packed.gz
hadoop fs -mkdir -p hdfs://host:8020/user/u/in
hadoop fs -put 'two words' packed.gz in
hadoop fs -touchz in/empty in/empty
hadoop fs -mv in/packed.gz hdfs:///moved.gz
hadoop fs -ls in | sed -E 's/[0-9-]{10} [0-9:]{5}/TIME/'
hadoop fs -du in
hadoop fs -du -s /user
hadoop fs -text /moved.gz
for test in '-e in' '-d in' '-f in' '-z in/empty' '-s in/empty' '-e none'; do
    hadoop fs -test $test && printf 'yes ' || printf 'no '
done; echo
hadoop jar hadoop-streaming.jar -input in -output hdfs:///out -mapper cat -reducer 'uniq -c' 2>log
sed -n 's/.* INFO mapreduce.Job: \(Running\|Output\)/\1/p' log
hadoop fs -getmerge /out merged
hadoop fs -get /out
hadoop fs -cat '/out/part-*' | cmp - merged
cmp out/part-00000 merged
tr -d ' \t' <merged
hadoop fs -rm -R -f -skipTrash /out /none
hadoop fs -ls /out 2>&1 || echo "status $?"
"#;

const PRINTED: &str = "\
Hadoop 3.5.0
Found 2 items
-rw-r--r--   2 chunkmill chunkmill          0 TIME /user/u/in/empty
-rw-r--r--   2 chunkmill chunkmill          6 TIME /user/u/in/two words
0  0  /user/u/in/empty
6  12  /user/u/in/two words
6  12  /user
b\na\nb
yes yes no yes no no \n\
Running job: job_1_0001
Output directory: hdfs:///out
1a\n2b
ls: `/out': No such file or directory
status 1
";

#[test]
fn a_shell_script_written_for_hadoop_runs_unchanged() {
    let cluster = Cluster::start("--nodes 2 --set replicas=2");
    std::os::unix::fs::symlink(program("chunkmill"), cluster.path("hadoop")).unwrap();
    assert_eq!(cluster.sh(SCRIPT).succeeds().text(), PRINTED);

    let hadoop = |line: &str| cluster.chunkmill(["hadoop"]).args(line.split(' '));
    hadoop("fs -touchz /moved.gz").fails("not an empty file");
    hadoop("fs -mkdir /user").fails("mkdir: `/user': File exists");
    hadoop("jar wordcount.jar WordCount /in /out").misused("runs no Java");
    hadoop("jar streaming.jar -input /moved.gz -output /bad -mapper false")
        .fails("attempt_2_0001_m_000000_0, Status : FAILED");
}
