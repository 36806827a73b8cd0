//! Explains the refusal of a cluster's job whose input is a path of this machine.

use std::path::Path;

use chunkmill_dfs::DfsPath;
use chunkmill_mapreduce_protocol::Error;

use crate::{Backend, Client};

impl Client {
    /// Adds the remedy to a refusal, if one of the inputs exists on this machine and not in the DFS.
    pub(crate) async fn explain_refusal(&self, error: Error, base: &Path, inputs: &[String]) -> Error {
        let (Backend::Cluster(dfs), Error::Refused(message)) = (&self.0, &error) else { return error };
        for input in inputs.iter().filter(|input| base.join(input).exists()) {
            let is_missing = match DfsPath::parse(input) {
                Ok(path) => matches!(dfs.try_stat(path).await, Ok(None)),
                Err(_) => true,
            };
            if is_missing {
                return Error::Refused(format!(
                    "{message}\n{input} is on this machine, and not in the DFS; add --local, or copy it in with \"dfs put\""
                ));
            }
        }
        error
    }
}
