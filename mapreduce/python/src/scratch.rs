//! The hold in which a mill on a cluster keeps its intermediate results. It is renewed while the program lives.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use chunkmill_dfs::{Error, HoldId, Place, Refusal};
use pyo3::prelude::*;
use tokio::task::AbortHandle;

use crate::cluster::{Cluster, Connection};
use crate::error::failed;

/// How long the results outlast a program that has died.
const LIFETIME: Duration = Duration::from_secs(30);
const RENEW_EVERY: Duration = Duration::from_secs(5);
/// The end of a program does not wait longer for a cluster that has gone.
const DROP_TIMEOUT: Duration = Duration::from_secs(2);

#[pyclass(frozen, module = "chunkmill._native")]
pub struct ScratchHold {
    connection: Connection,
    hold: Arc<Mutex<HoldId>>,
    renewing: AbortHandle,
}

impl ScratchHold {
    fn hold(&self) -> HoldId {
        *self.hold.lock().expect("not poisoned")
    }
}

#[pymethods]
impl ScratchHold {
    #[new]
    fn new(py: Python, cluster: &Cluster) -> PyResult<Self> {
        let connection = cluster.0.clone();
        let start = async {
            let hold = Arc::new(Mutex::new(connection.dfs.create_hold(LIFETIME).await?));
            Ok::<_, Error>((tokio::spawn(renew(connection.dfs.clone(), hold.clone())).abort_handle(), hold))
        };
        let (renewing, hold) = py.detach(|| connection.runtime.block_on(start)).map_err(failed)?.map_err(failed)?;
        Ok(Self { connection, hold, renewing })
    }

    /// The path of its root, without a final slash.
    fn root(&self) -> String {
        format!("{}{}", Place::HOLD_PREFIX, self.hold())
    }

    /// Frees all that it holds. In a forked process this does nothing.
    fn close(&self, py: Python) {
        let close = async {
            self.renewing.abort();
            tokio::time::timeout(DROP_TIMEOUT, self.connection.dfs.drop_hold(self.hold())).await
        };
        let _expires_anyway = py.detach(|| self.connection.runtime.block_on(close));
    }
}

/// A hold that has expired, as while the program was suspended, is replaced, so that the mill can start new work.
async fn renew(dfs: chunkmill_dfs::Client, hold: Arc<Mutex<HoldId>>) {
    loop {
        tokio::time::sleep(RENEW_EVERY).await;
        let current = *hold.lock().expect("not poisoned");
        if matches!(dfs.renew_hold(current, LIFETIME).await, Err(Error::Refused(Refusal::HoldGone(_))))
            && let Ok(new) = dfs.create_hold(LIFETIME).await
        {
            *hold.lock().expect("not poisoned") = new;
        }
    }
}
