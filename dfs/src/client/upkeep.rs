//! An administrator's requests about settings, drains, balancing and disks.

use super::Client;
use crate::{
    Error,
    protocol::{BalanceProgress, DrainProgress, Operation, Upkeep, UpkeepRequest, UpkeepResponse},
};

#[doc(hidden)]
impl Client {
    #[doc(hidden)]
    pub async fn operate(&self, operation: Operation) -> Result<(), Error> {
        self.upkeep(UpkeepRequest::Operate(operation)).await.map(drop)
    }

    #[doc(hidden)]
    pub async fn drain_progress(&self, node: &str) -> Result<DrainProgress, Error> {
        match self.upkeep(UpkeepRequest::DrainProgress(node.to_owned())).await? {
            UpkeepResponse::Drain(progress) => Ok(progress),
            _ => Err(Error::UnexpectedAnswer),
        }
    }

    #[doc(hidden)]
    pub async fn balance_progress(&self) -> Result<BalanceProgress, Error> {
        match self.upkeep(UpkeepRequest::BalanceProgress).await? {
            UpkeepResponse::Balance(progress) => Ok(progress),
            _ => Err(Error::UnexpectedAnswer),
        }
    }

    #[doc(hidden)]
    pub async fn use_disk(&self, node: &str, path: &str) -> Result<(), Error> {
        self.upkeep(UpkeepRequest::UseDisk { node: node.to_owned(), path: path.to_owned() }).await.map(drop)
    }

    async fn upkeep(&self, request: UpkeepRequest) -> Result<UpkeepResponse, Error> {
        Ok(self.masters.call::<Upkeep>(&request).await??)
    }
}
