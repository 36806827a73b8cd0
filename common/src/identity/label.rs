//! The label file, which says which cluster a master's or a node's folder belongs to.

use std::path::Path;

use super::{ClusterId, IdentityError};
use crate::codec::Format;
use crate::durable::{Disk, load_record, save_record};

const FILE_NAME: &str = "disk";
const FORMAT: Format = Format::new("disk label", *b"CMdk", 1);

impl ClusterId {
    /// Labels a folder as this cluster's. Fails if it is labelled as another cluster's.
    pub fn claim(self, disk: &dyn Disk, folder: &Path) -> Result<(), IdentityError> {
        let path = folder.join(FILE_NAME);
        match load_record::<Self>(&path, FORMAT).map_err(IdentityError::io(&path))? {
            Some(found) if found == self => Ok(()),
            Some(found) => Err(IdentityError::OtherCluster { folder: folder.to_owned(), found, cluster: self }),
            None => save_record(disk, &path, FORMAT, &self).map_err(IdentityError::io(&path)),
        }
    }
}
