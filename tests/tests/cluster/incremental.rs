//! `--incremental` maps only what is new, and gives the bytes of a full run.

use std::path::PathBuf;

use chunkmill_tests::{example, seed, wait_until};

use crate::site::{Site, files_under, on_both, prose};

on_both!(
    only_new_input_is_mapped,
    other_code_or_options_reuse_nothing,
    a_damaged_kept_output_is_mapped_again,
    a_map_that_asks_for_its_number_is_reused_only_under_it
);

/// Files of two splits each.
fn put_days(site: &Site, days: std::ops::Range<u64>) {
    let seed = seed();
    days.for_each(|day| site.put(&format!("@/in/day-{day}"), prose(seed ^ day, 3000)));
}

/// The numbers of maps that were reused and that ran. The output is held against a full run's.
#[track_caller]
fn run(site: &Site, job: &str) -> (u64, u64) {
    let line = format!("run {job} --input @/in --split-size 2000 --overwrite");
    let report = site.command(&format!("{line} --incremental --output @/out")).json();
    let full = site.command(&format!("{line} --output @/full")).json();
    assert!(site.bytes("@/out") == site.bytes("@/full"), "{job} differs from a full run");
    let records = |report: &serde_json::Value| report["counters"]["task"]["map_input_records"].clone();
    assert_eq!((records(&report), &full["maps_reused"]), (records(&full), &0.into()));
    let [maps, reused] = ["maps", "maps_reused"].map(|field| report[field].as_u64().unwrap());
    (reused, maps - reused)
}

fn kept_files(site: &Site) -> Vec<PathBuf> {
    let all = files_under(site.path("").parent().unwrap()).into_iter();
    all.filter(|file| file.iter().any(|name| name == "kept")).collect()
}

fn only_new_input_is_mapped(site: &Site) {
    let jobs = ["wordcount --reducers 2", "sort --reducers 3"];
    put_days(site, 1..3);
    assert_eq!(jobs.map(|job| run(site, job)), [(0, 4); 2]);
    put_days(site, 0..1);
    assert_eq!(jobs.map(|job| run(site, job)), [(4, 2); 2]);
    site.remove("@/in/day-1");
    let mut same_length = site.files("@/in").remove("day-2").unwrap();
    same_length.reverse();
    site.put("@/in/day-2", same_length);
    assert_eq!(run(site, jobs[0]), (2, 2));
}

fn other_code_or_options_reuse_nothing(site: &Site) {
    put_days(site, 0..1);
    let job = |options: &str| run(site, &format!("--mapper 'sh map.sh' --file map.sh --reducer cat {options}"));
    site.write("map.sh", "cat");
    assert_eq!([job(""), job("")], [(0, 2), (2, 0)]);
    assert_eq!([job("--param a=1"), job("--env A=1"), job("--reducers 2")], [(0, 2); 3]);
    site.write("map.sh", "tac");
    assert_eq!(job(""), (0, 2));
}

fn a_map_that_asks_for_its_number_is_reused_only_under_it(site: &Site) {
    let job = format!("--program {}", example("fragile").display());
    let put = |name: &str, last: &str| site.put(name, format!("{}\n{last}\n", "x".repeat(3500)));
    put("@/in/b", "map number");
    assert_eq!([run(site, &job), run(site, &job)], [(0, 2), (2, 0)]);
    put("@/in/a", "plain");
    assert_eq!(run(site, &job), (1, 3));
}

fn a_damaged_kept_output_is_mapped_again(site: &Site) {
    put_days(site, 0..2);
    run(site, "wordcount");
    let kept = kept_files(site);
    let mut rotten = std::fs::read(&kept[0]).unwrap();
    rotten[20] ^= 1;
    std::fs::write(&kept[0], rotten).unwrap();
    std::fs::write(&kept[1], "cut").unwrap();
    assert_eq!(run(site, "wordcount"), (2, 2));
}

#[test]
fn kept_outputs_survive_a_restart_and_stay_within_their_budget() {
    let site = &Site::cluster("--nodes 1 --set replicas=1 --set incremental-space=16KiB");
    put_days(site, 0..1);
    run(site, "sort");
    site.nodes().unwrap().down();
    site.nodes().unwrap().up();
    assert_eq!(run(site, "sort"), (2, 0));
    put_days(site, 1..8);
    run(site, "sort");
    let bytes = || kept_files(site).iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum::<u64>();
    wait_until("the kept outputs fit their budget", || (1..=16 << 10).contains(&bytes()));
}
