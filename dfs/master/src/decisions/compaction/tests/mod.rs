//! Packs, appends, copies and compaction, on chunks that are kept in memory. Files must keep their bytes.

mod restores;
mod rewrites;
mod uploads;
mod world;
mod writes;
