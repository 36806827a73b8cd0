//! Where things lie in a job's hold: its pinned files, each attempt's folder, and the collection of winners' files.

use chunkmill_dfs::{DfsPath, HoldId, Place};

pub(crate) const COLLECTION: &str = "/out";
pub(crate) const ATTEMPTS: &str = "/attempts";

/// `path` is relative to the hold's root or, with no hold, absolute.
pub fn place(hold: Option<HoldId>, path: &str) -> Result<Place, String> {
    match hold {
        Some(hold) => DfsPath::root().join(path.trim_start_matches('/')).map(|path| Place::in_hold(hold, path)),
        None => DfsPath::parse(path).map(Place::from),
    }
    .map_err(|error| error.to_string())
}

/// Where an attempt stores the file `name`; with an empty name, its folder.
pub fn attempt_place(hold: Option<HoldId>, attempt_folder: &str, name: &str) -> Result<Place, String> {
    place(hold, &format!("{ATTEMPTS}/{attempt_folder}/{name}"))
}

pub(crate) fn collected(hold: Option<HoldId>, name: &str) -> Result<Place, String> {
    place(hold, &format!("{COLLECTION}/{name}"))
}

pub(crate) fn input_pin(index: usize) -> String {
    format!("/pins/input-{index}")
}

pub(crate) fn shipment_pin(index: usize) -> String {
    format!("/pins/shipment-{index}")
}

/// Whether a file of this name lies within the job's output. The leader takes no worker's word for that.
pub(crate) fn is_output_name(name: &str) -> bool {
    !name.split('/').any(|part| matches!(part, "" | "." | ".."))
}
