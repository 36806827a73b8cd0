//! CSV as people save it gives the rows of a clean file, wherever it is split, or a refusal.

use chunkmill_job::{Emitter, Format, Job, Record, Result, Setup};
use chunkmill_task::in_memory::InMemoryJob;
use chunkmill_task::protocol::CsvOptions;
use fastrand::Rng;

use crate::failure;
use crate::splits::{holds_at_every_split, random_file};

/// Writes each row's fields.
struct Rows;

impl Job for Rows {
    type Key<'a> = ();
    type Value = String;

    fn new(setup: &mut Setup<Self>) -> Result<Self> {
        setup.input(Format::Csv).default_reducers(0);
        if setup.param("separate")? == Some(true) {
            setup.csv_separate_tables();
        }
        Ok(Self)
    }

    fn map(&mut self, record: Record, out: &mut Emitter<Self>) -> Result {
        out.emit((), shown(record.row::<Vec<String>>()?.iter().map(String::as_str)));
        Ok(())
    }
}

fn shown<'a>(fields: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(fields).join("|").replace('\n', "~")
}

fn with_header() -> InMemoryJob {
    InMemoryJob::of::<Rows>().options(|setup| setup.input.csv_header = true)
}

#[test]
fn rows_are_those_of_the_csv_crate() {
    let pieces = [";a", ";", "\nb", "\r\n", ";5\" disk", ";\"x\ny\"", ";\"\"\"\r\n;\"\"\"", "\n\"\";"];
    for seed in 0..30 {
        let (rest, header) = (random_file(&mut Rng::with_seed(seed), &pieces), seed % 2 == 0);
        let (bom, rest) = rest.split_at(if rest.starts_with(b"\xef") { 3 } else { 0 });
        let file = [bom, b"one;two\n", rest].concat();
        let mut builder = csv::ReaderBuilder::new();
        let reader = builder.delimiter(b';').flexible(true).has_headers(header).from_reader(file.as_slice());
        let rows = reader.into_records().map(|row| shown(row.unwrap().iter()) + "\n");
        let trial = InMemoryJob::of::<Rows>()
            .options(|setup| (setup.input.csv_separator, setup.input.csv_header) = (Some(b';'), header))
            .csv_options(CsvOptions { skip_lines: Some(0), ..CsvOptions::NONE });
        holds_at_every_split(trial, &file, &rows.collect::<String>());
    }
}

#[test]
fn other_separators_titles_and_blank_rows_change_nothing() {
    for file in [
        "id;note\n1;\"a\nb\"\n2;c,d\n",
        "sep=;\r\nid;note\r\n1;\"a\nb\"\r\n\r\n2;c,d\r\n",
        "\u{feff}Notes, 2026\n\nid\tnote\n1\t\"a\nb\"\n  \n2\tc,d",
        "# exported\n# today\nid,note\n1,\"a\nb\"\n2,\"c,d\"\n\n",
    ] {
        holds_at_every_split(with_header(), file.as_bytes(), "1|a~b\n2|c,d\n");
    }
    holds_at_every_split(InMemoryJob::of::<Rows>(), b"1;\"a\nb\"\n2;c,d\n", "1|a~b\n2|c,d\n");
    let titled = with_header().file("in", "Notes\n# new\nid,n\n1,2\n").split_bytes(3).run().unwrap();
    assert_eq!(titled.counter("task", "lines_above_csv_header"), 2);
}

#[test]
fn a_blank_row_in_one_column_is_an_empty_cell() {
    let count = |trial: InMemoryJob| trial.run().unwrap().counter("task", "map_input_records");
    for split_bytes in [1, 1 << 20] {
        let file = "\nqty\n1\n\r\n\n2\n\n\n";
        assert_eq!(count(with_header().file("in", file).split_bytes(split_bytes)), 4);
    }
    assert_eq!(count(InMemoryJob::of::<Rows>().file("in", format!("1{}2\n\n", "\n".repeat(500_000)))), 500_001);
    assert_eq!(with_header().file("in", "qty\n1\n\n2\n").run().unwrap().text(), "1\n\n2\n");
}

#[test]
fn columns_are_aligned_by_name() {
    let first = with_header().file("a", "item,qty,qty2\nbolt,2,50\n");
    holds_at_every_split(
        first.clone(),
        b"qty2;\"item\"; qty\n1,5;\"a\nb\";3\n9;nut\n",
        "bolt|2|50\na~b|3|1,5\nnut||9\n",
    );
    holds_at_every_split(first.clone(), b"QTY,Item,qty2,\n3,nut,4,\n", "bolt|2|50\nnut|3|4|\n");
    let other = first.file("b", "item,price,qty\nnut,1,2\n");
    let refusal = "cannot read b: its columns are not those of a: it lacks `qty2` and adds `price`";
    assert!(failure(other.clone()).starts_with(refusal));
    assert_eq!(other.param("separate", true).run().unwrap().text(), "bolt|2|50\nnut|1|2\n");
}

#[test]
fn a_quote_never_swallows_rows() {
    let stray = failure(with_header().file("in", "id,item\n1,\"loose\n2,nut\n3,\"bolt\"\n"));
    assert!(stray.contains("the row `1,\"loose` has a quote that closes in the middle of a field 2 lines later"));
    assert!(stray.ends_with("at byte 8)"), "{stray}");
    for (rows, meant) in [
        (r#"1,"5\" disk"/2,nut"#, "1|5\" disk\n2|nut\n"),
        (r#"1,"5\""/2,nut/3,"7\"""#, "1|5\"\n2|nut\n3|7\"\n"),
        (r#"1,"a\",b"/2,"c:\\""#, "1|a\",b\n2|c:\\\n"),
    ] {
        let file = format!("id,item\n{}\n", rows.replace('/', "\n"));
        assert!(failure(with_header().file("in", &file)).contains("--csv-backslash"), "{rows}");
        holds_at_every_split(
            with_header().csv_options(CsvOptions { backslash: true, ..CsvOptions::NONE }),
            file.as_bytes(),
            meant,
        );
    }
    assert_eq!(with_header().file("in", "id,path\n1,\"c:\\\"\n2,d\n").run().unwrap().text(), "1|c:\\\n2|d\n");
}

#[test]
fn the_columns_are_those_of_the_earliest_file_as_people_date_them() {
    for (earlier, later) in [("jan.csv", "feb.csv"), ("day-9.csv", "day-10.csv")] {
        let job = with_header().file(earlier, "id,name\n1,al\n").file(later, "name,id\nbo,2\n");
        assert_eq!(job.run().unwrap().text(), "2|bo\n1|al\n", "{earlier}");
    }
}
