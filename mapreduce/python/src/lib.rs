//! `chunkmill._native`: the part of the Python package that is written in Rust. It is internal to that package.
//!
//! | module | holds |
//! |---|---|
//! | `value` | Python's values in a packed form, and as keys |
//! | `table` | rows, their schemas, and Arrow |
//! | `stage`, `join_rows`, `accumulator` | what one job does, and the rules of joins and aggregates |
//! | `key_list`, `group_numbers` | many keys, and a hash table of them |
//! | `part_file` | the format of intermediate files |
//! | `task` | runs a stage in a task |
//! | `storage`, `parts`, `client` | the user's side: submits jobs, and reads their results |
//! | `cluster`, `scratch`, `runtime` | a cluster's files, the hold for intermediate results, and the threads under both |

mod accumulator;
mod client;
mod cluster;
mod error;
mod group_numbers;
mod join_rows;
mod key_list;
mod part_file;
mod parts;
mod runtime;
mod scratch;
mod stage;
mod storage;
mod table;
mod task;
mod value;

use pyo3::prelude::*;

/// Serves the worker that started this interpreter as a task.
#[pyfunction]
fn serve_tasks(py: Python, descriptor: std::ffi::OsString) -> PyResult<()> {
    py.detach(|| chunkmill_task::runtime::serve_tasks(&task::registry(), &descriptor)).map_err(error::failed)
}

#[pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use super::serve_tasks;
    #[pymodule_export]
    use crate::client::Client;
    #[pymodule_export]
    use crate::cluster::{Cluster, FileReader, FileWriter, package_digest};
    #[pymodule_export]
    use crate::error::ChunkmillError;
    #[pymodule_export]
    use crate::parts::{NewParts, Parts, encode_names, encode_schema, types_of_text};
    #[pymodule_export]
    use crate::scratch::ScratchHold;
    #[pymodule_export]
    use crate::table::capsule::ArrowStream;
    #[pymodule_export]
    use crate::task::context::count_event;
    #[pymodule_export]
    use crate::task::sources::FileContents;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
