//! File formats, from the command line to the part files.

use std::io::Write;

use chunkmill_tests::{random_bytes, skip};

use crate::site::{Site, on_both, prose};

on_both!(
    the_options_choose_the_records,
    compressed_files_are_read_and_written_as_the_usual_tools_do,
    a_damaged_file_fails_by_name_and_a_huge_one_earns_a_warning,
    utf16_reads_like_its_twin,
    output_is_divided_into_folders_by_key,
);

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes.as_ref()).and_then(|()| packer.finish()).unwrap()
}

fn the_options_choose_the_records(site: &Site) {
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
        site.put("@/in", input);
        let report = site.command(&format!("run {options} --input @/in --output @/out --overwrite")).json();
        assert_eq!(site.text("@/out"), expected, "{options}");
        assert_eq!(report["counters"]["task"]["map_input_records"], records, "{options}");
    }
    site.command("run sort --format kv --input @/in --output @/typed").fails("kv");
}

fn compressed_files_are_read_and_written_as_the_usual_tools_do(site: &Site) {
    for (codec, extension) in [("gzip", "gz"), ("zstd", "zst"), ("bzip2", "bz2")] {
        if site.sh(&format!("command -v {codec}")).outcome().status != Some(0) {
            skip(&format!("needs {codec}"));
            continue;
        }
        let two_members = site.sh(&format!("echo b | {codec}; echo a | {codec}")).succeeds().stdout;
        site.put(&format!("@/{codec}/in.{}", extension.to_uppercase()), two_members);
        site.command(&format!("run sort --compress {codec} --input @/{codec} --output @/{extension}")).succeeds();
        let part = &site.files(&format!("@/{extension}"))[&format!("part-00000.{extension}")];
        assert_eq!(site.run(codec).args(["-dc"]).stdin(part).succeeds().text(), "a\nb\n");
    }
}

fn a_damaged_file_fails_by_name_and_a_huge_one_earns_a_warning(site: &Site) {
    let whole = gzip(prose(1, 100_000));
    let mut corrupt = whole.clone();
    corrupt[5000..5016].copy_from_slice(&random_bytes(1, 16));
    for (name, bytes) in [("@/cut.gz", &whole[..whole.len() - 1]), ("@/corrupt.gz", &corrupt), ("@/other.zst", &whole)]
    {
        site.put(name, bytes);
        site.command(&format!("run wordcount --input {name} --output @/out"))
            .fails(&site.at(&format!("cannot read {name}")));
    }
    site.put("@/huge.gz", whole);
    let outcome = site.command("run wordcount --split-size 1KiB --input @/huge.gz --output @/out").succeeds();
    assert_eq!(outcome.stderr.matches("cannot be split").count(), 1, "{outcome:?}");
}

fn utf16_reads_like_its_twin(site: &Site) {
    let units = || "\u{feff}zoë 𝄞\r\nanna\r\n".encode_utf16();
    site.put("@/in/little", units().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    site.put("@/in/big", units().flat_map(u16::to_be_bytes).collect::<Vec<_>>());
    let run = |options| site.command(&format!("run sort --input @/in --output @/out --overwrite {options}"));
    run("--split-size 8").fails("--encoding");
    for options in ["", "--split-size 8 --encoding utf-16"] {
        run(options).succeeds();
        assert_eq!(site.text("@/out"), "anna\nanna\nzoë 𝄞\nzoë 𝄞\n");
    }
    site.put("@/latin", b"zo\xeb\n");
    site.command("run sort --encoding latin1 --input @/latin --output @/out --overwrite").succeeds();
    assert_eq!(site.text("@/out"), "zoë\n");
}

fn output_is_divided_into_folders_by_key(site: &Site) {
    let run = |input: &str| {
        site.put("@/in", input);
        site.command("run --reducer cat --folders-by-key --overwrite --input @/in --output @/w/out").succeeds();
        let files = site.files("@/w").into_iter();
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
    let site = Site::local();
    site.put("@/in/a.gz", "");
    site.command("run sort --input @/in --output @/out").outcome().expect(0, "a.gz has no bytes");
}
