//! Writing files: a writer cuts its bytes into chunks, and each chunk goes down a chain of nodes.

pub(crate) mod chunk_upload;
pub(crate) mod pack;
pub(crate) mod spare_writes;
pub(crate) mod writer;
