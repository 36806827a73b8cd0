//! Records and files that the job's code cannot get past.

use std::io::Write;

use chunkmill_tests::{Run, example};
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::target::{Target, on_both, sorted_lines};

on_both!(
    a_rust_map_skips_exactly_its_bad_records,
    a_rust_reduce_skips_exactly_its_bad_keys,
    a_script_mapper_skips_exactly_its_bad_records,
    without_the_option_the_error_names_the_record,
    undecodable_files_are_left_out_whole,
    a_failure_that_no_record_brings_about_alone_skips_none,
);

const DEATHS: [&str; 5] = ["panic", "error", "crash", "kill", "hang"];
const SCRIPT: &str = r#"
while read -r line; do
    echo "$line"
    case $line in
        "map panic" | "map error") exit 3 ;;
        "map crash") kill -SEGV $$ ;;
        "map kill") kill -KILL $$ ;;
        "map hang") exec sleep 1000 ;;
    esac
done
"#;

fn rust(target: &Target, options: &str) -> Run {
    target.command(&format!("run --program {} --input @/in --output @/out {options}", example("fragile").display()))
}

fn script(target: &Target, options: &str) -> Run {
    target.write("map.sh", SCRIPT);
    target.command(&format!("run --mapper 'exec sh map.sh' --file map.sh --input @/in --output @/out {options}"))
}

/// Bad lines come first, last, and next to each other.
fn put_input(target: &Target, stage: &str) -> String {
    let gaps = [300, 0, 2, 1, 0];
    let lines = |(how, gap)| format!("{stage} {how}\n") + &(0..gap).map(|n| format!("good {n}\n")).collect::<String>();
    let text: String = DEATHS.into_iter().zip(gaps).map(lines).collect();
    target.put("@/in", &text);
    text
}

fn expect_good_lines_in_parts_and_bad_ones_aside(target: &Target, input: &str) {
    let (good, bad): (Vec<_>, Vec<_>) =
        sorted_lines(input.as_bytes()).into_iter().partition(|line| line.starts_with(b"good"));
    assert!(sorted_lines(&target.bytes("@/out")) == good, "{}", target.text("@/out"));
    let saved: Vec<u8> = target.files("@/out/_skipped").into_values().flatten().collect();
    assert_eq!(sorted_lines(&saved), bad);
}

fn expect_bad_records_skipped(target: &Target, job: fn(&Target, &str) -> Run) {
    let input = put_input(target, "map");
    let report = job(target, "--skip-bad-records 5 --task-timeout 1s").json();
    let place = |how| json!({"file": target.at("@/in"), "offset": input.find(&format!("map {how}")).unwrap()});
    assert_eq!(report["skipped"], Value::from_iter(DEATHS.map(place)));
    expect_good_lines_in_parts_and_bad_ones_aside(target, &input);

    // The limit holds within one task, and over all of them.
    target.put("@/in", "map panic\nmap crash\n");
    for split in ["100", "10"] {
        job(target, &format!("--skip-bad-records 1 --split-size {split} --overwrite"))
            .fails("raise --skip-bad-records");
    }
}

fn a_rust_map_skips_exactly_its_bad_records(target: &Target) {
    expect_bad_records_skipped(target, rust);
}

fn a_script_mapper_skips_exactly_its_bad_records(target: &Target) {
    expect_bad_records_skipped(target, script);
}

fn a_rust_reduce_skips_exactly_its_bad_keys(target: &Target) {
    let input = put_input(target, "reduce");
    let report = rust(target, "--skip-bad-records 5 --task-timeout 1s --reducers 2").json();
    let mut keys: Vec<_> =
        report["skipped"].as_array().unwrap().iter().map(|skipped| skipped["key"].as_str()).collect();
    keys.sort();
    assert_eq!(keys, ["reduce crash", "reduce error", "reduce hang", "reduce kill", "reduce panic"].map(Some));
    expect_good_lines_in_parts_and_bad_ones_aside(target, &input);
}

fn without_the_option_the_error_names_the_record(target: &Target) {
    for how in ["panic", "kill"] {
        target.put("@/in", format!("good\nfine\nmap {how}\ngood\n"));
        for job in [rust, script] {
            job(target, "--max-attempts 2").fails(&target.at("@/in, the record at byte 10"));
        }
    }
    target.put("@/in", "good\nreduce crash\n");
    rust(target, "--max-attempts 2").fails("the key \"reduce crash\"");
}

fn undecodable_files_are_left_out_whole(target: &Target) {
    let mut packer = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    (0..100_000).for_each(|number| writeln!(packer, "lost{number}").unwrap());
    let packed = packer.finish().unwrap();
    target.put("@/in/a.txt", "kept\n");
    target.put("@/in/cut.gz", &packed[..packed.len() - 100]);
    target.put("@/in/fake.zst", b"\x28\xb5\x2f\xfd\0 no frame");
    target.put("@/in/z.txt", "also\n");
    let run = |job, options| target.command(&format!("run {job} --input @/in --output @/out --overwrite {options}"));
    run("distinct", "").fails("use --skip-bad-files");
    run("distinct", "--skip-bad-files 1").fails("raise --skip-bad-files");
    for job in ["sort --reducers 2", "--mapper cat --reducers 0"] {
        let report = run(job, "--skip-bad-files 2").json();
        let files: Vec<_> = report["skipped"].as_array().unwrap().iter().map(|skipped| &skipped["file"]).collect();
        assert_eq!(files, [&target.at("@/in/cut.gz"), &target.at("@/in/fake.zst")]);
        assert_eq!(sorted_lines(&target.bytes("@/out")), [b"also\n", b"kept\n"]);
    }
}

fn a_failure_that_no_record_brings_about_alone_skips_none(target: &Target) {
    target.put("@/in", "1\n2\n3\n");
    let run = |script: &str, options: &str| {
        target.write("map.sh", format!("while read -r line; do {script}; echo $line; done"));
        target.command(&format!("run --mapper 'sh map.sh' --file map.sh --input @/in --output @/out {options}"))
    };
    run("[ $line$seen = 3yes ] && exit 1; seen=yes", "--skip-bad-records 5").fails("so none is skipped");
    run("[ $line = 2 ] && sleep 1000", "--task-timeout 1s --max-attempts 1").fails("the record at byte 2");
    let report = run("[ $line$CHUNKMILL_ATTEMPT = 20 ] && exit 1", "--skip-bad-records 5").json();
    assert_eq!((&report["skipped"], target.text("@/out").as_str()), (&json!([]), "1\n2\n3\n"));
}
