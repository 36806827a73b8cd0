//! Output formats, writers and folders by key.

use chunkmill_job::{Emitter, Format, Job, Output, Record, Result, Setup, Writer};
use chunkmill_task::in_memory::InMemoryJob;

#[derive(serde::Serialize)]
struct Point {
    x: f64,
    label: &'static str,
}

struct Shapes;

impl Job for Shapes {
    type Key<'a> = ();
    type Value = ();

    fn new(setup: &mut Setup<Self>) -> Result<Self> {
        let formats = [Format::Text, Format::Kv, Format::Csv, Format::Jsonl];
        let format = formats[setup.required::<usize>("format")?];
        setup.output(format);
        Ok(Self)
    }

    fn map(&mut self, _: Record, _: &mut Emitter<Self>) -> Result {
        Ok(())
    }

    fn end_reduce(&mut self, out: &mut Output) -> Result {
        out.write("a,\"b\"", (-1i128, None::<u8>, [2u32, 3]))?;
        out.write((), Point { x: 4.0, label: "é" })?;
        out.write(&b"bytes"[..], u64::MAX)?;
        out.write("", ())
    }
}

#[test]
fn any_value_is_written_in_any_format() {
    let text = "a,\"b\"\t-1\t\t[2,3]\n{\"x\":4.0,\"label\":\"é\"}\nbytes\t18446744073709551615\n\n";
    let csv = "\"a,\"\"b\"\"\",-1,,\"[2,3]\"\n4.0,é\nbytes,18446744073709551615\n\"\"\n";
    let json = r#"{"key":"a,\"b\"","value":[-1,null,[2,3]]}
{"x":4.0,"label":"é"}
{"key":"bytes","value":18446744073709551615}
""
"#;
    for (format, expected) in [text, text, csv, json].into_iter().enumerate() {
        assert_eq!(InMemoryJob::of::<Shapes>().param("format", format).run().unwrap().text(), expected);
    }
}

/// Copies lines of JSON through the shuffle, and divides each number by the next.
struct Quotients;

impl Job for Quotients {
    type Key<'a> = ();
    type Value = (f64, f64, u128);

    fn new(setup: &mut Setup<Self>) -> Result<Self> {
        setup.output(Format::Jsonl);
        Ok(Self)
    }

    fn map(&mut self, line: Record, out: &mut Emitter<Self>) -> Result {
        let (number, divisor, large): Self::Value = line.json()?;
        out.emit((), (number / divisor, divisor, large));
        Ok(())
    }
}

#[test]
fn numbers_pass_through_json_exactly_or_not_at_all() {
    let mut random = fastrand::Rng::with_seed(1);
    let line = |_| format!("{}\n", serde_json::to_string(&(random.f64() * 1e3, 1.0, random.u128(..))).unwrap());
    let lines: String = (0..1000).map(line).collect();
    assert!(InMemoryJob::of::<Quotients>().file("in", &lines).run().unwrap().text() == lines);
    assert!(
        crate::failure(InMemoryJob::of::<Quotients>().file("in", "[1,0,0]")).contains("no way to write the number inf")
    );
}

/// Writes numbers as a list.
struct List;

impl Writer for List {
    type Key = ();
    type Value = u64;

    fn begin(&mut self, out: &mut Vec<u8>) -> Result {
        out.push(b'(');
        Ok(())
    }

    fn write(&mut self, (): (), number: u64, out: &mut Vec<u8>) -> Result {
        out.extend(format!(" {number}").bytes());
        Ok(())
    }

    fn end(&mut self, out: &mut Vec<u8>) -> Result {
        out.push(b')');
        Ok(())
    }
}

impl Job for List {
    type Key<'a> = &'a str;
    type Value = u64;

    fn new(setup: &mut Setup<Self>) -> Result<Self> {
        setup.writer(List);
        Ok(Self)
    }

    fn map(&mut self, line: Record, out: &mut Emitter<Self>) -> Result {
        out.emit(line.text()?, line.offset());
        Ok(())
    }
}

#[test]
fn each_key_gets_a_folder_with_a_whole_file_in_any_order_of_keys() {
    for (reducers, memory_bytes) in [(0, 0), (0, 1 << 20), (1, 0)] {
        let trial = InMemoryJob::of::<List>()
            .file("in", "b\n..\nb\na\n..\n")
            .options(|setup| setup.output.folders_by_key = true);
        let results = trial.reducers(reducers).engine(memory_bytes, false).run().unwrap();
        let files = results.files().map(|(name, bytes)| format!("{name} {}", bytes.escape_ascii()));
        assert_eq!(Vec::from_iter(files), ["%2E./part-00000 ( 2 9)", "a/part-00000 ( 7)", "b/part-00000 ( 0 5)"]);
    }
}
