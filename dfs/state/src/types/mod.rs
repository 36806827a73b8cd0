//! The values that all parts of the state share, and that clients send and receive.

mod cluster;
mod file;
mod id;
mod invitation;
mod member;
mod path;
mod quota;
mod refusal;
mod time;
mod write;

pub use cluster::*;
pub use file::*;
pub use id::*;
pub use invitation::*;
pub use member::*;
pub use path::*;
pub use quota::*;
pub use refusal::*;
pub use time::*;
pub use write::*;
