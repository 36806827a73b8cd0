//! The tasks that run for as long as this master leads.

mod compactor;
mod metadata_copies;
mod release_check;
mod restore_search;
