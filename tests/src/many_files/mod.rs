//! A master with many files. The master is the real one. The nodes are simulated: they speak the real heartbeat
//! protocol, and store nothing.

mod daemon;
mod fleet;
mod large_job;
mod load;
mod node;
mod population;
mod repair;

pub use daemon::DaemonFigures;
pub use large_job::{JobFigures, measure_job};
pub use population::Shape;
pub use repair::RepairFigures;

use self::population::Population;
use crate::Cluster;

pub fn measure(shape: Shape) -> (DaemonFigures, RepairFigures) {
    let cluster = Cluster::start("--nodes 1");
    cluster.down();
    let population = Population::new(shape, cluster.folder());
    let repair = repair::measure(&population);
    (daemon::measure(&cluster, population), repair)
}
