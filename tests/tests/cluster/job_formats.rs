//! File formats, from the command line to the part files.

use std::io::Write;

use chunkmill_tests::{random_bytes, skip};

use crate::target::{Target, on_both, prose, sorted_lines};

on_both!(
    the_options_choose_the_records,
    compressed_files_are_read_and_written_as_the_usual_tools_do,
    a_damaged_file_fails_by_name_and_a_huge_one_earns_a_warning,
    utf16_reads_like_its_twin,
    packed_files_and_archives_are_known_by_their_content,
    what_is_not_text_is_refused_or_skipped_whole,
    a_damaged_archive_is_not_shipped,
    scripts_get_csv_files_as_one_table,
    a_row_with_a_line_end_stays_whole,
    output_is_divided_into_folders_by_key,
);

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes.as_ref()).and_then(|()| packer.finish()).unwrap()
}

fn the_options_choose_the_records(target: &Target) {
    let csv = "id;note\r\n2;\"two\r\nlines\"\r\n1;\"a;\"\"b\"\"\"\r\n3;plain\r\n";
    for (options, input, records, expected) in [
        ("sort --delimiter '\\0' --split-size 3", "c\0b b\0a", 3, "a\nb b\nc\n"),
        ("sort --delimiter '\\n'", "b\r\na\rc\r\n", 2, "a\rc\r\nb\r\n"),
        ("sort --delimiter -- --split-size 4", "z--y-x--w", 3, "w\ny-x\nz\n"),
        ("sort --lines-per-record 2 --split-size 5", "c\n1\nb\n2\na\n3\n", 3, "a\n3\nb\n2\nc\n1\n"),
        ("--mapper 'wc -l' --reducers 0 --lines-per-task 2", "a\nb\nc\nd\ne\n", 5, "2\n2\n1\n"),
        ("sort --format JSONL --split-size 6", "{\"b\":1}\r\n\n[\"a\"]\n", 2, "[\"a\"]\n{\"b\":1}\n"),
        (
            "sort --format csv --csv-header --csv-separator ';' --split-size 8",
            csv,
            3,
            "1;\"a;\"\"b\"\"\"\n2;\"two\r\nlines\"\n3;plain\n",
        ),
        ("--mapper 'read -r f; wc -c < \"$f\"' --format whole-file --split-size 2", "a\nb\0c\n", 1, "6\n"),
    ] {
        target.put("@/in", input);
        let report = target.command(&format!("run {options} --input @/in --output @/out --overwrite")).json();
        assert_eq!(target.text("@/out"), expected, "{options}");
        assert_eq!(report["counters"]["task"]["map_input_records"], records, "{options}");
    }
    target.command("run sort --format kv --input @/in --output @/typed").fails("kv");
}

fn compressed_files_are_read_and_written_as_the_usual_tools_do(target: &Target) {
    for (codec, extension) in [("gzip", "gz"), ("zstd", "zst"), ("bzip2", "bz2"), ("xz", "xz"), ("lz4", "lz4")] {
        if target.sh(&format!("command -v {codec}")).outcome().status != Some(0) {
            skip(&format!("needs {codec}"));
            continue;
        }
        let two_members = target.sh(&format!("echo b | {codec}; echo a | {codec}")).succeeds().stdout;
        target.put(&format!("@/{codec}/in.{}", extension.to_uppercase()), two_members);
        target.command(&format!("run sort --compress {codec} --input @/{codec} --output @/out-{extension}")).succeeds();
        let part = &target.files(&format!("@/out-{extension}"))[&format!("part-00000.{extension}")];
        assert_eq!(target.run(codec).args(["-dc"]).stdin(part).succeeds().text(), "a\nb\n");
    }
}

fn a_damaged_file_fails_by_name_and_a_huge_one_earns_a_warning(target: &Target) {
    let whole = gzip(prose(1, 100_000));
    let mut corrupt = whole.clone();
    corrupt[5000..5016].copy_from_slice(&random_bytes(1, 16));
    for (name, bytes) in [("@/cut.gz", &whole[..whole.len() - 1]), ("@/corrupt.gz", &corrupt)] {
        target.put(name, bytes);
        target
            .command(&format!("run wordcount --input {name} --output @/out"))
            .fails(&target.at(&format!("cannot read {name}")));
    }
    target.put("@/huge.gz", whole);
    let outcome = target.command("run wordcount --split-size 1KiB --input @/huge.gz --output @/out").succeeds();
    assert_eq!(outcome.stderr.matches("cannot be split").count(), 1, "{outcome:?}");
}

fn utf16_reads_like_its_twin(target: &Target) {
    let units = || "\u{feff}zoë 𝄞\r\nanna\r\n".encode_utf16();
    target.put("@/in/little", units().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    target.put("@/in/big", units().flat_map(u16::to_be_bytes).collect::<Vec<_>>());
    let run = |options| target.command(&format!("run sort --input @/in --output @/out --overwrite {options}"));
    for options in ["", "--split-size 8", "--split-size 8 --encoding utf-16"] {
        run(options).succeeds();
        assert_eq!(target.text("@/out"), "anna\nanna\nzoë 𝄞\nzoë 𝄞\n");
    }
    target.put("@/latin", b"zo\xeb\n");
    target.command("run sort --encoding latin-1 --input @/latin --output @/out --overwrite").succeeds();
    assert_eq!(target.text("@/out"), "zoë\n");
    let invalid = target.at("cannot read @/latin: byte 2 is not valid utf-8");
    target.command("run sort --encoding utf-8 --input @/latin --output @/out --overwrite").fails(&invalid);
    target.command("run grep --param pattern='^zo.$' --input @/latin --output @/out --overwrite").succeeds();
    assert_eq!(target.bytes("@/out"), b"zo\xeb\n");
}

fn packed_files_and_archives_are_known_by_their_content(target: &Target) {
    let text = prose(2, 200_000);
    target.write("a.log", &text);
    target.write("b.log", "last");
    target.put("@/in/stream", gzip(&text));
    target.put("@/in/logs", target.sh("tar c a.log b.log").succeeds().stdout);
    target.command("run sort --input @/in --output @/out --split-size 16KiB --reducers 3").succeeds();
    assert!(target.bytes("@/out") == sorted_lines(format!("{text}{text}last\n").as_bytes()).concat());

    let skipping = "--mapper 'awk \"/last/ { exit 1 }\"' --skip-bad-records 1 --reducers 0";
    let report = target.command(&format!("run {skipping} --input @/in/logs --output @/skipped")).json();
    assert_eq!(report["skipped"][0]["file"], target.at("@/in/logs/b.log"));
}

fn what_is_not_text_is_refused_or_skipped_whole(target: &Target) {
    target.put("@/in/good", "a\n");
    target.put("@/in/table", [b"PAR1\x15\0", prose(3, 20_000).as_bytes()].concat());
    let run = "run sort --input @/in --output @/out --split-size 4KiB --reducers 2";
    target.command(run).fails(&target.at("cannot read @/in/table: it is not text but Parquet; --format parquet"));
    target.command(&format!("{run} --skip-bad-files 1")).succeeds();
    assert_eq!(target.text("@/out"), "a\n");
}

fn a_damaged_archive_is_not_shipped(target: &Target) {
    target.write("model", random_bytes(4, 50_000));
    let tar = target.sh("tar c model").succeeds().stdout;
    let mut damaged = gzip(&tar);
    damaged[20_000] ^= 1;
    target.put("@/in", "a\n");
    let run = |archive: &[u8]| {
        target.write("model.tgz", archive);
        target.command("run --mapper 'wc -c < m/model' --archive model.tgz#m --input @/in --output @/out")
    };
    run(&damaged).fails("cannot ship m");
    run(&tar[..1024]).fails("cannot ship m");
    run(&tar).succeeds();
    assert_eq!(target.text("@/out"), "50000\n");
}

fn scripts_get_csv_files_as_one_table(target: &Target) {
    target.put("@/in/day-1.csv.gz", gzip(""));
    target.put("@/in/day-9.csv.gz", gzip("Sales\nitem,qty,price\nbolt,2,50\n"));
    target.put("@/in/day-10.csv", "price;item;qty\n1,5;nut;3\n");
    let run =
        |options: &str| target.command(&format!("run --format csv --csv-header --output @/out --overwrite {options}"));
    let job = "--input @/in --incremental --split-size 8 --mapper cat --reducer 'echo \"$CHUNKMILL_CSV_HEADER\"; cat'";
    run(job).succeeds();
    assert_eq!(target.text("@/out"), "item,qty,price\nbolt,2,50\nnut,3,\"1,5\"\n");

    target.put("@/in/day-8.csv", "qty,item,price\n");
    run(job).succeeds();
    assert_eq!(target.text("@/out"), "qty,item,price\n2,bolt,50\n3,nut,\"1,5\"\n");

    run("--input @/in/day-10.csv --mapper cat").fails("--csv-separator ';'");
    target.put("@/in/shops.csv", "shop,item\nOslo,nut\n");
    run(job).fails("it lacks `qty`, `price` and adds `shop`");
    run("--input @/in/shops.csv @/in/day-9.csv.gz --mapper cat --csv-separate-tables").succeeds();
    assert_eq!(target.text("@/out"), "Oslo,nut\nbolt,2,50\n");
    target.command("run sort --csv-backslash --input @/in --output @/text").outcome().expect(2, "--format csv");
}

fn a_row_with_a_line_end_stays_whole(target: &Target) {
    target.put("@/in", "id,note\n2,\"ring\nthen knock\"\n3,5\" disk\n1,\"at gate\nby the bins\"\n");
    for job in ["--mapper cat", "--reducer cat", "--mapper cat --combiner cat --reducer cat"] {
        let line = format!("run {job} --format csv --csv-header --input @/in --output @/out --overwrite");
        assert_eq!(target.command(&line).json()["counters"]["task"]["output_records"], 3, "{job}");
        assert_eq!(target.text("@/out"), "1,\"at gate\nby the bins\"\n2,\"ring\nthen knock\"\n3,5\" disk\n", "{job}");
    }
}

fn output_is_divided_into_folders_by_key(target: &Target) {
    let run = |input: &str| {
        target.put("@/in", input);
        target.command("run --reducer cat --folders-by-key --overwrite --input @/in --output @/w/out").succeeds();
        let files = target.files("@/w").into_iter();
        files.map(|(name, bytes)| format!("{name} {}", String::from_utf8(bytes).unwrap())).collect::<Vec<_>>()
    };
    let (escaped, success) = ("out/%2E.%2Fup/part-00000 x\n", "out/_SUCCESS ");
    let first = run("day=2\tb\nday=1\ta\n../up\tx\n");
    assert_eq!(first, [escaped, success, "out/day=1/part-00000 a\n", "out/day=2/part-00000 b\n"]);
    let second = run("day=2\tc\n");
    assert_eq!(second, [escaped, success, "out/day=1/part-00000 a\n", "out/day=2/part-00000 c\n"]);
}

#[test]
fn a_compressed_file_of_no_bytes_earns_a_warning() {
    let target = Target::local();
    target.put("@/in/a.gz", "");
    target.command("run sort --input @/in --output @/out").outcome().expect(0, "a.gz has no bytes");
}
