//! Runs the Python package of this checkout, with the programs under test.

use std::path::PathBuf;
use std::process::Command;

pub const PACKAGE_FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../mapreduce/python");

/// A script of `tests/python`. Returns `None`, and skips the test, if this machine's Python will not do.
pub fn script(name: &str) -> Option<Command> {
    let probe =
        Command::new("python3").args(["-c", "import ensurepip, sys; assert sys.version_info >= (3, 11)"]).output();
    if !probe.is_ok_and(|probe| probe.status.success()) {
        crate::skip("it needs Python 3.11 or later with venv");
        return None;
    }
    let mut script = Command::new(format!("{}/python/{name}", env!("CARGO_MANIFEST_DIR")));
    script.env("CHUNKMILL_PROGRAMS", crate::programs::folder());
    Some(script)
}

/// An interpreter with the libraries that the package needs, which are installed first.
pub fn interpreter() -> Option<PathBuf> {
    let output = script("python.sh")?.args(["-c", "import sys; print(sys.executable, end='')"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Some(String::from_utf8(output.stdout).unwrap().into())
}
