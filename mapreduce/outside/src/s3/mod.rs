//! Objects in S3.

mod bucket;
mod http;
mod listing;
mod reads;
mod tls;
mod upload_markers;
mod uploads;
mod versions;

pub use self::bucket::Bucket;
pub use self::http::RetryingClient;
