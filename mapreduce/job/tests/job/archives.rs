//! A tar or zip file is read as its members.

use std::io::{Cursor, Write};

use chunkmill_job::{Emitter, Format, Job, Record, Result, Setup};
use chunkmill_task::in_memory::InMemoryJob;

use crate::failure;

/// Writes each record with its path.
struct Paths;

impl Job for Paths {
    type Key<'a> = &'a str;
    type Value = Vec<u8>;

    fn new(setup: &mut Setup<Self>) -> Result<Self> {
        setup.default_reducers(0);
        Ok(Self)
    }

    fn map(&mut self, record: Record, out: &mut Emitter<Self>) -> Result {
        out.emit(record.path(), record.bytes());
        Ok(())
    }
}

type Members<'a> = &'a [(&'a str, &'a [u8])];

fn tar_with(header: tar::Header, members: Members) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in members {
        let mut header = header.clone();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, *bytes).unwrap();
    }
    archive.into_inner().unwrap()
}

fn tar(members: Members) -> Vec<u8> {
    tar_with(tar::Header::new_gnu(), members)
}

fn zip(members: Members) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).and_then(|()| packer.finish()).unwrap()
}

fn read(file: &[u8]) -> InMemoryJob {
    InMemoryJob::of::<Paths>().file("in", file)
}

#[test]
fn each_member_has_its_own_path_and_its_own_last_line() {
    let packed = gzip(b"\xff\xfec\0");
    let members: Members =
        &[("./a.log", b"a\nb"), ("empty", b""), ("._a.log", b"\0\x05"), ("__MACOSX/x", b"x"), ("d/_c", &packed)];
    let joined = [tar(&members[..1]), tar(&members[1..])].concat();
    let old = tar_with(tar::Header::new_old(), members);
    for file in [tar(members), gzip(&tar(members)), zip(members), gzip(&zip(members)), joined, old] {
        for split_bytes in [300, 1 << 20] {
            let results = read(&file).split_bytes(split_bytes).run().unwrap();
            assert_eq!(results.text(), "in/a.log\ta\nin/a.log\tb\nin/d/_c\tc\n");
        }
    }
    assert_eq!(InMemoryJob::of::<Paths>().file("empty.tar", tar(&[])).run().unwrap().text(), "");
    let nested = tar(&[("x.zip", &zip(&[("y.tgz", &gzip(&tar(&[(".d/z", b"deep")])))]))]);
    assert_eq!(read(&nested).run().unwrap().text(), "in/x.zip/y.tgz/.d/z\tdeep\n");
}

#[test]
fn members_longer_than_a_block_come_whole() {
    let text = String::from_iter((0..200_000).map(|number| format!("{number}\n")));
    for file in [tar, zip].map(|pack| pack(&[("a", text.as_bytes()), ("b", text.as_bytes())])) {
        let results = read(&file).split_bytes(1 << 20).run().unwrap();
        assert_eq!(results.counter("task", "map_input_records"), 400_000);
        assert!(results.text().ends_with("in/b\t199999\n"));
    }
}

#[test]
fn the_members_of_a_table_are_aligned() {
    let trial = read(&zip(&[("0", b"\n"), ("1", b"a,b\n1,2\n"), ("2", b"b,a\n4,3\n")]))
        .options(|setup| (setup.input.format, setup.input.csv_header) = (Some(Format::Csv), true));
    assert_eq!(trial.run().unwrap().text(), "in/1\t1,2\nin/2\t3,4\n");
}

#[test]
fn damage_and_binary_members_fail_by_name() {
    let members: Members = &[("a", b"first\n"), ("b", b"second\n")];
    for length in [512, 515, 1024, 1100, 2048] {
        assert!(failure(read(&tar(members)[..length])).contains("cut short"), "{length}");
    }
    let (mut packed, mut zipped) = (gzip(&tar(members)), zip(members));
    *packed.iter_mut().nth_back(6).unwrap() ^= 1;
    zipped[33] ^= 1;
    for file in [&packed[..], &zipped, &zip(members)[..60]] {
        assert!(failure(read(file)).starts_with("cannot read in: "));
    }
    let twice = zip(&[("same-1", b"a"), ("same-2", b"b")]);
    let places = Vec::from_iter(memchr::memmem::find_iter(&twice, b"same-2").map(|at| at + 5));
    let twice = Vec::from_iter((0..).zip(twice).map(|(at, byte)| if places.contains(&at) { b'1' } else { byte }));
    assert!(failure(read(&twice)).contains("the same name"));
    assert!(failure(read(&[zip(members), zip(members)].concat())).contains("several zip files"));
    let image = tar(&[("a", b"text"), ("b.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")]);
    assert!(failure(read(&image)).starts_with("cannot read in: its member b.png: it is not text but a png file"));
    assert!(failure(read(&zip(&[("[Content_Types].xml", b"<Types/>")]))).contains("spreadsheet"));
    let whole = read(&image).options(|setup| setup.input.format = Some(Format::WholeFile)).run().unwrap();
    assert_eq!(whole.counter("task", "map_input_records"), 1);
}
