//! The layout of a job's hold, its hidden folder in the DFS: its pinned files, each attempt's folder, and the
//! collection, which is the staging folder that gathers the committed attempts' files and becomes the output.

use alloc::format;
use alloc::string::{String, ToString};

use chunkmill_dfs_state::{DfsPath, HoldId, Place};
use serde::{Deserialize, Serialize};

pub(crate) const INPUTS: &str = "/inputs";
pub(crate) const COLLECTION: &str = "/out";
pub(crate) const ATTEMPTS: &str = "/attempts";

/// `path` is relative to the hold's root or, with no hold, as a job spells it.
pub fn place(hold: Option<HoldId>, path: &str) -> Result<Place, String> {
    match hold {
        Some(hold) => DfsPath::root().join(path.trim_start_matches('/')).map(|path| Place::in_hold(hold, path)),
        None => Place::parse(path),
    }
    .map_err(|error| error.to_string())
}

/// Where an attempt stores the file `name`; with an empty name, its folder.
pub fn attempt_place(hold: Option<HoldId>, attempt_folder: &str, name: &str) -> Result<Place, String> {
    place(hold, &format!("{ATTEMPTS}/{attempt_folder}/{name}"))
}

pub fn collected(hold: Option<HoldId>, name: &str) -> Result<Place, String> {
    place(hold, &format!("{COLLECTION}/{name}"))
}

/// One of the files that a job reads, by its index among the job's inputs or its shipped files.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Pin {
    Input(u32),
    Shipped(u32),
}

impl Pin {
    pub fn place(self, hold: Option<HoldId>) -> Place {
        let path = match self {
            Self::Input(index) => format!("{INPUTS}/{index:07}"),
            Self::Shipped(index) => format!("/shipments/{index}"),
        };
        place(hold, &path).expect("the path is short and plain")
    }
}

/// Whether a file of this name stays within the job's output. Names come from workers, so the leader checks them.
pub fn is_output_name(name: &str) -> bool {
    !name.split('/').any(|part| matches!(part, "" | "." | ".."))
}
