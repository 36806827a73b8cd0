//! Runs the Python package's tests, which are in `tests/python`.

#[test]
fn the_python_package() {
    if let Some(mut tests) = chunkmill_tests::python::script("run.sh") {
        assert!(tests.status().unwrap().success());
    }
}
