//! The leader's part in outside storage. It checks who may reach what, and has the nodes do all the I/O.

mod encryption;
mod holders;
mod keyring;
mod nodes;
mod service;
mod storage;
mod sync;

pub use self::holders::KeyHolders;
pub use self::keyring::Keyring;
pub use self::nodes::Nodes;
pub use self::service::{Sessions, serve};
pub use self::storage::NodeStorage;
