//! What a handler is given: the state that all requests share, and that of its own request.

use std::sync::{Arc, OnceLock};

use chunkmill_dfs_client::Objects;
use hyper::HeaderMap;
use hyper::header::HeaderValue;
use s3s::config::{S3Config, StaticConfigProvider};
use s3s::dto::Owner;
use s3s::{S3Result, s3_error};

use crate::memory_budget::BufferBudget;
use crate::upload_body::UploadBody;

/// Holds a list of 10,000 parts, or of 1,000 of the longest keys.
pub const MAX_XML_BYTES: usize = 8 << 20;

/// What all requests share.
pub struct Gateway {
    pub objects: Objects,
    pub config: Arc<StaticConfigProvider>,
    pub uploads: BufferBudget,
    pub downloads: BufferBudget,
}

/// The state of one request.
#[derive(Clone)]
pub struct RequestContext {
    pub gateway: Arc<Gateway>,
    pub upload_body: UploadBody,
    /// The header `x-amz-copy-source`, as it was signed.
    pub copy_source: Option<HeaderValue>,
    /// What the request says of checksums, in its headers or its URL.
    pub checksums: Arc<HeaderMap>,
    /// No operation starts before the signature has been checked.
    pub caller: Arc<OnceLock<Caller>>,
}

/// The owner of the key that a request names, and a client that acts for them.
pub struct Caller {
    pub name: String,
    pub objects: Objects,
}

impl Gateway {
    pub fn new(objects: Objects) -> Self {
        let mut config = S3Config::default();
        config.xml_max_body_size = MAX_XML_BYTES;
        let config = Arc::new(StaticConfigProvider::new(Arc::new(config)));
        Self { objects, config, uploads: BufferBudget::new(512 << 20), downloads: BufferBudget::new(1 << 30) }
    }
}

impl RequestContext {
    /// The client that acts for the owner of the request's key.
    pub fn objects(&self) -> S3Result<&Objects> {
        self.caller.get().map(|caller| &caller.objects).ok_or_else(|| s3_error!(AccessDenied))
    }

    /// Files have no owners, but clients expect one in a listing, so it names the caller.
    pub fn shown_owner(&self) -> Option<Owner> {
        self.caller.get().map(|Caller { name, .. }| Owner { id: Some(name.clone()), display_name: Some(name.clone()) })
    }
}
