//! Runs the Python package's tests, which are in `tests/python`.

use std::process::Command;

#[test]
fn the_python_package() {
    let probe =
        Command::new("python3").args(["-c", "import ensurepip, sys; assert sys.version_info >= (3, 11)"]).output();
    if !probe.is_ok_and(|probe| probe.status.success()) {
        return chunkmill_tests::skip("it needs Python 3.11 or later with venv");
    }
    let programs = chunkmill_tests::program("chunkmill");
    let mut tests = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/python/run.sh"));
    assert!(tests.env("CHUNKMILL_PROGRAMS", programs.parent().unwrap()).status().unwrap().success());
}
