//! Builds the programs under test. Cargo builds no other package's programs for a test, so they could be stale.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// `CHUNKMILL_PROGRAMS` names a folder of programs to test instead, such as installed ones.
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    std::env::var_os("CHUNKMILL_PROGRAMS").map_or_else(build, |folder| std::path::absolute(folder).unwrap())
});

/// `chunkmill`, `dfs` or `mapreduce`, built from the present sources in this test's own profile.
pub fn program(name: &str) -> PathBuf {
    FOLDER.join(name)
}

/// An example of any package, built likewise.
pub fn example(name: &str) -> PathBuf {
    FOLDER.join("examples").join(name)
}

pub(crate) fn folder() -> &'static Path {
    &FOLDER
}

fn build() -> PathBuf {
    let executable = std::env::current_exe().unwrap();
    let is_profile = |folder: &&Path| folder.join("deps").is_dir();
    let folder = executable.ancestors().find(is_profile).expect("tests run from Cargo's target folder");
    let profile = folder.file_name().unwrap().to_str().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    // With examples, Cargo resolves features as `cargo test` did, so only the programs and Python's module are left to build.
    cargo.args(["build", "--quiet", "--workspace", "--lib", "--bins", "--examples"]);
    cargo.args(["--profile", if profile == "debug" { "dev" } else { profile }]);
    cargo.arg("--target-dir").arg(folder.parent().unwrap()).current_dir(env!("CARGO_MANIFEST_DIR"));
    // What Cargo tells a test about itself would look like a changed environment to build scripts.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    let output = cargo.output().expect("cargo runs");
    assert!(output.status.success(), "cannot build the programs:\n{}", String::from_utf8_lossy(&output.stderr));
    folder.to_owned()
}
