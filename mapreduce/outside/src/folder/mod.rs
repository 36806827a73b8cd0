//! Files in a folder that every node mounts. All of it blocks.

mod guard;
mod links;
mod listing;
mod publish;

pub use self::guard::SharedFolders;
