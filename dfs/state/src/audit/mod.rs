//! The part of the state that says who changed, removed, granted or ran what, and when.

mod events;
mod log;
mod record;

pub(crate) use self::events::Auditor;
pub use self::log::AuditLog;
pub use self::record::*;
