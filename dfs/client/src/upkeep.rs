//! An administrator's requests about settings, drains, balancing and disks.

use chunkmill_dfs_protocol::{BalanceProgress, DrainProgress, Upkeep, UpkeepRequest, UpkeepResponse};
use chunkmill_dfs_state::Operation;

use crate::{Client, Error};

impl Client {
    async fn upkeep(&self, request: UpkeepRequest) -> Result<UpkeepResponse, Error> {
        Ok(self.masters.call::<Upkeep>(&request).await??)
    }
}

/// Draining and balancing nodes, and other maintenance.
#[easy_ext::ext(MaintenanceExt)]
pub impl Client {
    async fn operate(&self, operation: Operation) -> Result<(), Error> {
        self.upkeep(UpkeepRequest::Operate(operation)).await.map(drop)
    }

    async fn drain_progress(&self, node: &str) -> Result<DrainProgress, Error> {
        match self.upkeep(UpkeepRequest::DrainProgress(node.to_owned())).await? {
            UpkeepResponse::Drain(progress) => Ok(progress),
            _ => Err(Error::UnexpectedAnswer),
        }
    }

    async fn balance_progress(&self) -> Result<BalanceProgress, Error> {
        match self.upkeep(UpkeepRequest::BalanceProgress).await? {
            UpkeepResponse::Balance(progress) => Ok(progress),
            _ => Err(Error::UnexpectedAnswer),
        }
    }

    async fn use_disk(&self, node: &str, path: &str) -> Result<(), Error> {
        self.upkeep(UpkeepRequest::UseDisk { node: node.to_owned(), path: path.to_owned() }).await.map(drop)
    }
}
