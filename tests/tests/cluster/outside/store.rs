//! An S3 server with the bucket `b`: the gateway of a cluster of its own, behind a proxy.

use std::ops::Deref;

use chunkmill_tests::Run;
use serde_json::Value;

use super::proxy::Proxy;
use crate::s3::wire::{Gateway, Signer};
use crate::target::Target;

/// It derefs to its cluster, in which the object `s3://b/KEY` is the file `/b/KEY`.
pub struct Store {
    pub proxy: Proxy,
    key: Value,
    signer: Signer,
    _gateway: Gateway,
    files: Target,
}

impl Store {
    pub fn start() -> Self {
        let files = Target::cluster("--nodes 1 --set replicas=1");
        let (gateway, key) = (Gateway::start(files.chunkmill([""; 0])), files.chunkmill(["s3", "key"]).json());
        let signer = gateway.with(&key);
        signer.bare("PUT /b").is(200);
        Self { proxy: Proxy::start(&gateway.address), key, signer, _gateway: gateway, files }
    }

    /// The key's id and its secret.
    pub fn keys(&self) -> [&str; 2] {
        ["access_key", "secret_key"].map(|half| self.key[half].as_str().unwrap())
    }

    /// Gives a command the usual variables.
    pub fn reach(&self, run: Run) -> Run {
        let [id, secret] = self.keys();
        run.env("AWS_ENDPOINT_URL", &self.proxy.url).env("AWS_ACCESS_KEY_ID", id).env("AWS_SECRET_ACCESS_KEY", secret)
    }

    pub fn command(&self, target: &Target, line: &str) -> Run {
        self.reach(target.command(line))
    }

    /// The keys of the uploads that are neither completed nor aborted.
    pub fn open_uploads(&self) -> Vec<String> {
        self.signer.bare("GET /b?uploads=").is(200).all("Key")
    }

    /// The number of files whose upload is open.
    pub fn begun_files(&self) -> usize {
        self.open_uploads().iter().filter(|key| !key.contains("/.chunkmill-uploads-")).count()
    }

    /// Opens an upload, as another program would.
    pub fn begin_upload(&self, key: &str) {
        self.signer.bare(&format!("POST /b/{key}?uploads=")).is(200);
    }

    pub fn names(&self, folder: &str) -> String {
        Vec::from_iter(self.files(folder).into_keys()).join(" ")
    }
}

impl Deref for Store {
    type Target = Target;

    fn deref(&self) -> &Target {
        &self.files
    }
}
