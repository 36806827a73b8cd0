//! An administrator's requests about settings, drains, balancing, disks and the audit log.

use chunkmill_dfs_protocol::{
    BalanceProgress, DrainProgress, MaintenanceProtocol, MaintenanceRequest, MaintenanceResponse,
};
use chunkmill_dfs_state::{AdminOperation, AuditFilter, AuditPage};

use crate::{Client, Error};

impl Client {
    async fn call_maintenance(&self, request: MaintenanceRequest) -> Result<MaintenanceResponse, Error> {
        Ok(self.masters.call::<MaintenanceProtocol>(&request).await??)
    }
}

/// Draining and balancing nodes, and other maintenance.
#[easy_ext::ext(MaintenanceExt)]
pub impl Client {
    async fn operate(&self, operation: AdminOperation) -> Result<(), Error> {
        self.call_maintenance(MaintenanceRequest::Operate(operation)).await.map(drop)
    }

    async fn drain_progress(&self, node: &str) -> Result<DrainProgress, Error> {
        match self.call_maintenance(MaintenanceRequest::DrainProgress(node.to_owned())).await? {
            MaintenanceResponse::Drain(progress) => Ok(progress),
            _ => Err(Error::UnexpectedAnswer),
        }
    }

    async fn balance_progress(&self) -> Result<BalanceProgress, Error> {
        match self.call_maintenance(MaintenanceRequest::BalanceProgress).await? {
            MaintenanceResponse::Balance(progress) => Ok(progress),
            _ => Err(Error::UnexpectedAnswer),
        }
    }

    /// The first records after the id `after` that the filter chooses.
    async fn audit(&self, filter: &AuditFilter, after: u64) -> Result<AuditPage, Error> {
        match self.call_maintenance(MaintenanceRequest::Audit { filter: filter.clone(), after }).await? {
            MaintenanceResponse::Audit(page) => Ok(page),
            _ => Err(Error::UnexpectedAnswer),
        }
    }

    async fn use_disk(&self, node: &str, path: &str) -> Result<(), Error> {
        self.call_maintenance(MaintenanceRequest::UseDisk { node: node.to_owned(), path: path.to_owned() })
            .await
            .map(drop)
    }
}
