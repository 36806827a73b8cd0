//! Hadoop Streaming's arguments and settings, and what scripts print.

use chunkmill_fuzz::Fuzz;
use chunkmill_streaming::fuzz::standard_error;
use chunkmill_streaming::hadoop::{Request, fuzz};

use crate::Parser;

pub fn parsers() -> Vec<Parser> {
    let aggregates =
        ["LongValueSum:a|-12|7", "DoubleValueSum:a|1.5e-7|NaN", "ValueHistogram:a|x\t3|y", "StringValueMin:|a"];
    let xml = "<c><property><name>a</name><value>${b}&amp;${b}</value></property><property name='b' value='${a}'/></c>";
    let printed = "reporter:counter:group,näme,-12\r\nplain\rreporter:status: half way\nreporter:counter:a,b,1";
    vec![
        arguments(),
        Parser::text(Fuzz::cases(2000), &["-k2.2,3.1n -k1,1r|.|ab.-0012.50.é", "-nr|::|-.5e3::"], fuzz::key_order),
        Parser::bytes(Fuzz::cases(2000), &aggregates, fuzz::aggregate),
        Parser::text(Fuzz::cases(500), &[xml], fuzz::settings),
        Parser::bytes(Fuzz::cases(500), &[printed], standard_error),
    ]
}

fn arguments() -> Parser {
    let samples = [
        "-files|a#b,hdfs://h:1/c|-archives|file:///d.zip#e|-mapper|sh -c 'a \"b\"'|-cmdenv|A=b c|-numReduceTasks|3",
        "-D|a=${b}${b}|-Db=${c${a}}|-jobconf|mapred.job.name=${a}|-D|mapred.task.timeout=5|-reducer|aggregate",
        "-partitioner|KeyFieldBasedPartitioner|-Dmapred.text.key.partitioner.options=-k1.2,3.4|-mapper|cat",
        "-Dmapred.output.key.comparator.class=KeyFieldBasedComparator|-Dmapred.text.key.comparator.options=-k2,2nr -n",
        "-inputformat|NLineInputFormat|-Dmapred.line.input.format.linespermap=2|-Dmapred.min.split.size=9|-lazyOutput",
    ];
    let samples = samples.map(|flags| format!("-input|/in,{{a,b}}|-output|out|{flags}"));
    Parser::text(Fuzz::cases(1000), &samples, |line| {
        // That option reads a file, which might be any on this machine. What such a file holds has a parser of its own.
        !line.contains("-conf") && Request::parse(&line.split('|').map(String::from).collect::<Vec<_>>(), false).is_ok()
    })
}
