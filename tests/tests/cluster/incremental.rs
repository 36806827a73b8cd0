//! `--incremental` maps only what is new, and gives the bytes of a full run.

use std::path::PathBuf;

use chunkmill_tests::{example, seed, wait_until};

use crate::each_file::results;
use crate::target::{Target, files_under, on_both, prose};

on_both!(
    only_new_input_is_mapped,
    other_code_or_options_reuse_nothing,
    a_damaged_kept_output_is_mapped_again,
    a_map_that_asks_for_its_number_is_reused_only_under_it,
    a_new_small_file_is_mapped_nearly_alone,
    another_reducer_reuses_all_maps,
    a_job_without_reducers_reuses_its_parts,
    the_summary_says_why_maps_ran,
);

/// Files of two splits each.
fn put_days(target: &Target, days: std::ops::Range<u64>) {
    let seed = seed();
    days.for_each(|day| target.put(&format!("@/in/day-{day}"), prose(seed ^ day, 3000)));
}

/// The numbers of maps that were reused and that ran. The output is held against a full run's.
#[track_caller]
fn run(target: &Target, job: &str) -> (u64, u64) {
    let line = format!("run {job} --input @/in --split-size 2000 --overwrite");
    let report = target.command(&format!("{line} --incremental --output @/out")).json();
    let full = target.command(&format!("{line} --output @/full")).json();
    assert!(target.bytes("@/out") == target.bytes("@/full"), "{job} differs from a full run");
    let records = |report: &serde_json::Value| report["counters"]["task"]["map_input_records"].clone();
    assert_eq!((records(&report), &full["maps_reused"]), (records(&full), &0.into()));
    let [maps, reused] = ["maps", "maps_reused"].map(|field| report[field].as_u64().unwrap());
    (reused, maps - reused)
}

fn kept_files(target: &Target) -> Vec<PathBuf> {
    let all = files_under(target.path("").parent().unwrap()).into_iter();
    all.filter(|file| file.iter().any(|name| name == "kept")).collect()
}

fn only_new_input_is_mapped(target: &Target) {
    let jobs = ["wordcount --reducers 2", "sort --reducers 3"];
    put_days(target, 1..3);
    assert_eq!(jobs.map(|job| run(target, job)), [(0, 4); 2]);
    put_days(target, 0..1);
    assert_eq!(jobs.map(|job| run(target, job)), [(4, 2); 2]);
    target.remove("@/in/day-1");
    let mut same_length = target.files("@/in").remove("day-2").unwrap();
    same_length.reverse();
    target.put("@/in/day-2", same_length);
    assert_eq!(run(target, jobs[0]), (2, 2));
}

fn other_code_or_options_reuse_nothing(target: &Target) {
    put_days(target, 0..1);
    let job = |options: &str| run(target, &format!("--mapper 'sh map.sh' --file map.sh --reducer cat {options}"));
    target.write("map.sh", "cat");
    assert_eq!([job(""), job("")], [(0, 2), (2, 0)]);
    assert_eq!([job("--param a=1"), job("--env A=1"), job("--reducers 2")], [(0, 2); 3]);
    target.write("map.sh", "tac");
    assert_eq!(job(""), (0, 2));
}

fn a_map_that_asks_for_its_number_is_reused_only_under_it(target: &Target) {
    let job = format!("--program {}", example("fragile").display());
    let put = |name: &str, last: &str| target.put(name, format!("{}\n{last}\n", "x".repeat(3500)));
    put("@/in/b", "map number");
    assert_eq!([run(target, &job), run(target, &job)], [(0, 2), (2, 0)]);
    put("@/in/a", "plain");
    assert_eq!(run(target, &job), (1, 3));
}

fn a_new_small_file_is_mapped_nearly_alone(target: &Target) {
    (0..12).for_each(|number| target.put(&format!("@/in/{number:02}"), format!("word {number}\n")));
    assert_eq!(run(target, "wordcount"), (0, 12));
    target.put("@/in/05a", "new\n");
    assert_eq!(run(target, "wordcount"), (12, 1));

    assert_eq!(run(target, "grep --param pattern=w"), (0, 13));
    target.put("@/in/03a", "newer\n");
    assert_eq!(run(target, "grep --param pattern=w"), (13, 1));
}

fn another_reducer_reuses_all_maps(target: &Target) {
    put_days(target, 0..1);
    let job =
        |reducer: &str| run(target, &format!("--mapper 'sh map.sh' --file map.sh --file sum.sh --reducer '{reducer}'"));
    target.write("map.sh", "# The input of sum.sh\ncat");
    target.write("sum.sh", "uniq");
    assert_eq!([job("sh sum.sh"), job("sh sum.sh | tac")], [(0, 2), (2, 0)]);
    target.write("sum.sh", "uniq -c");
    assert_eq!(job("sh sum.sh"), (2, 0));

    target.write("map.sh", "sh sum.sh > /dev/null < /dev/null; cat sum.sh -");
    assert_eq!(job("sh sum.sh"), (0, 2));
    target.write("sum.sh", "cat");
    assert_eq!(job("sh sum.sh"), (0, 2));

    target.write("map.sh", "cat - *.sh");
    assert_eq!(job("sh sum.sh"), (0, 2));
    target.write("sum.sh", "uniq");
    assert_eq!(job("sh sum.sh"), (0, 2));
}

fn a_job_without_reducers_reuses_its_parts(target: &Target) {
    let job = r#"--reducers 0 --mapper 'tee copy; cp copy "$CHUNKMILL_OUTPUT/$(cksum < copy)"'"#;
    let run_both = || {
        let counts = run(target, job);
        assert!(results(target, "@/out") == results(target, "@/full"));
        counts
    };
    put_days(target, 1..3);
    assert_eq!([run_both(), run_both()], [(0, 4), (4, 0)]);
    put_days(target, 0..1);
    assert_eq!(run_both(), (4, 2));
    target.put("@/out/part-00003", "edited");
    target.remove("@/in/day-0");
    assert_eq!(run_both(), (3, 1));

    let numbered = format!("--program {} --reducers 0", example("fragile").display());
    target.put("@/in/z", "map number\n");
    assert_eq!([run(target, &numbered), run(target, &numbered)], [(0, 5), (5, 0)]);
    put_days(target, 0..1);
    assert_eq!(run(target, &numbered), (4, 3));
}

fn the_summary_says_why_maps_ran(target: &Target) {
    let says = |options: &str, reason: &str| {
        let job = "run --mapper 'sh map.sh' --file map.sh --input @/in --output @/out --overwrite --incremental";
        let summary = target.command(&format!("{job} {options}")).succeeds().text();
        assert!(summary.contains(&format!("  ran       {}", target.at(reason))), "{summary}");
    };
    target.write("map.sh", "cat");
    target.put("@/in/a", "a\n");
    says("", "1 map: there is no earlier incremental run\n");
    target.put("@/in/b", "b\n");
    says("", "1 map: new input (@/in/b)\n");
    target.put("@/in/a", "A\n");
    says("", "1 map: changed input (@/in/a)\n");
    kept_files(target).iter().for_each(|file| std::fs::remove_file(file).unwrap());
    says("", "2 maps: the kept output is gone");
    target.write("map.sh", "tac");
    says("", "2 maps: the shipped file map.sh changed since");
    says("--reducers 2", "2 maps: the number of reducers changed since");
    let other = target.command("run wordcount --input @/in --output @/other --incremental").json();
    assert_eq!(other["rerun_reasons"][0], "2 maps: there is no earlier incremental run of this job or command");
}

fn a_damaged_kept_output_is_mapped_again(target: &Target) {
    put_days(target, 0..2);
    run(target, "wordcount");
    let kept = kept_files(target);
    let mut rotten = std::fs::read(&kept[0]).unwrap();
    rotten[20] ^= 1;
    std::fs::write(&kept[0], rotten).unwrap();
    std::fs::write(&kept[1], "cut").unwrap();
    assert_eq!(run(target, "wordcount"), (2, 2));
}

#[test]
fn kept_outputs_survive_a_restart_and_stay_within_their_budget() {
    let target = &Target::cluster("--nodes 1 --set replicas=1 --set incremental-space=16KiB");
    put_days(target, 0..1);
    run(target, "sort");
    target.nodes().unwrap().down();
    target.nodes().unwrap().up();
    assert_eq!(run(target, "sort"), (2, 0));
    put_days(target, 1..8);
    run(target, "sort");
    let bytes =
        || kept_files(target).iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum::<u64>();
    wait_until("the kept outputs fit their budget", || (1..=16 << 10).contains(&bytes()));
}
