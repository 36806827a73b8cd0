//! Wherever a file is split, and however little is read at once, each record is read exactly once.

use chunkmill_job::Format;
use chunkmill_task::in_memory::InMemoryJob;
use fastrand::Rng;

use crate::records;

const BOM: &[u8] = b"\xef\xbb\xbf";

pub fn random_file(rng: &mut Rng, pieces: &[&str]) -> Vec<u8> {
    let text: String = (0..rng.usize(..16)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
    [if rng.u8(..3) == 0 { BOM } else { b"" }, text.as_bytes()].concat()
}

/// Each record's offset and extent, ended by the first of `ends` that matches.
fn cut<'a>(file: &'a [u8], ends: &[&str]) -> Vec<(usize, &'a [u8])> {
    let mut start = if file.starts_with(BOM) { 3 } else { 0 };
    let (mut found, mut at) = (Vec::new(), start);
    while start < file.len() {
        let end = ends.iter().find(|end| file[at..].starts_with(end.as_bytes())).map(|end| end.len());
        if end.is_some() || at == file.len() {
            found.push((if found.is_empty() { 0 } else { start }, &file[start..at]));
            start = at + end.unwrap_or(0);
            at = start;
        } else {
            at += 1;
        }
    }
    found
}

/// What the job under test writes for these records.
fn shown(records: &[(usize, &[u8])]) -> String {
    records.iter().map(|(offset, record)| format!("{offset}\t{}\n", record.escape_ascii())).collect()
}

/// Puts a boundary at every offset, and also reads the file whole.
pub fn holds_at_every_split(trial: InMemoryJob, file: &[u8], expected: &str) {
    let trial = trial.file("in", file);
    for split_bytes in
        (1..=file.len() as u64 + 1).filter(|&bytes| bytes < 6 || bytes % 7 == 0 || bytes > file.len() as u64)
    {
        for memory_bytes in [0, 1 << 20] {
            let results = trial.clone().split_bytes(split_bytes).engine(memory_bytes, false).run().unwrap();
            let file = file.escape_ascii();
            assert_eq!(results.text(), expected, "{file} in splits of {split_bytes}, with {memory_bytes} bytes");
        }
    }
}

const LINE_ENDS: [&str; 3] = ["\r\n", "\n", "\r"];

#[test]
fn lines_end_at_lf_crlf_or_cr() {
    for seed in 0..40 {
        let pieces = ["\n", "a", "a longer line", "\u{feff}", "\r", "\r\n"];
        let file = random_file(&mut Rng::with_seed(seed), &pieces[..if seed % 3 == 0 { 3 } else { 6 }]);
        holds_at_every_split(records(|_| ()), &file, &shown(&cut(&file, &LINE_ENDS)));
    }
}

#[test]
fn a_delimiter_ends_records_even_if_it_overlaps_itself() {
    for (seed, delimiter) in (0..30).zip(["\n", "ab", "aab", "\n\n", "aba"].into_iter().cycle()) {
        let file = random_file(&mut Rng::with_seed(seed), &["a", "b", "\n", "\r", "0123456789", delimiter]);
        let trial = records(|input| input.delimiter = Some(delimiter.into()));
        holds_at_every_split(trial, &file, &shown(&cut(&file, &[delimiter])));
    }
}

#[test]
fn json_lines_pass_over_blank_ones() {
    let file = b"\xef\xbb\xbf{\"a\": 1}\r\n\r\n            \t\n[2,             3]\n\n            4";
    let expected = shown(&[(0, b"{\"a\": 1}"), (29, b"[2,             3]"), (49, b"            4")]);
    holds_at_every_split(records(|input| input.format = Some(Format::Jsonl)), file, &expected);
}

#[test]
fn several_lines_make_a_record() {
    let expected = shown(&[(0, b"a\r\nb\n"), (7, b"c\rd\ne"), (13, b"f")]);
    holds_at_every_split(records(|input| input.lines_per_record = Some(3)), b"a\r\nb\n\r\nc\rd\ne\nf\n", &expected);
}

#[test]
fn a_task_gets_its_number_of_lines() {
    let results = records(|input| input.lines_per_task = Some(2)).file("in", "a\r\nb\n\nd\re").run().unwrap();
    let parts = Vec::from_iter(results.files().map(|(_, part)| str::from_utf8(part).unwrap()));
    assert_eq!(parts, ["0\ta\n3\tb\n", "5\t\n6\td\n", "8\te\n"]);
}

#[test]
fn records_longer_than_a_split_or_a_checksum_block_are_read_whole() {
    let file = ["a".repeat(200_000), "b".into(), "c".repeat(65_535), "d".repeat(300_000)].join("\n");
    let expected = shown(&cut(file.as_bytes(), &["\n"]));
    for split_bytes in [65_536, 100_001, 1 << 20] {
        assert!(records(|_| ()).file("in", &file).split_bytes(split_bytes).run().unwrap().text() == expected);
    }
}
