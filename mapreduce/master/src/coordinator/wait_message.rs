//! Puts the scheduler's reason why a job waits into words, which follow "waiting for".

use bytesize::ByteSize;

use crate::schedule::{ResourceKind, SchedulingPolicy, WaitReason};

pub fn explain(policy: &SchedulingPolicy, reason: WaitReason) -> String {
    let (demand, labels) = (policy.demand, &policy.required_labels);
    let with_labels = if labels.is_empty() { String::new() } else { format!(" with {labels}") };
    match reason {
        WaitReason::NoWorkers => "a node, since none is up".to_owned(),
        WaitReason::NoFittingWorker => format!("a node{with_labels} on which its tasks fit, since none is in service"),
        WaitReason::Recovering => "the nodes to report what they have of it".to_owned(),
        WaitReason::BetterWorker => "a slot on a node that holds its input and has not failed it".to_owned(),
        WaitReason::Reserved => "a slot, since the free ones are kept for a larger task".to_owned(),
        WaitReason::Priority(job) => format!("{job}, which has a higher priority"),
        WaitReason::Busy { resource, holders } => {
            let wanted = match resource {
                ResourceKind::Slots if demand.cores == 1 => "a slot".to_owned(),
                ResourceKind::Slots => format!("{} slots", demand.cores),
                ResourceKind::Memory => format!("{} of memory", ByteSize(demand.memory_bytes)),
                ResourceKind::Gpus if demand.gpus == 1 => "a GPU".to_owned(),
                ResourceKind::Gpus => format!("{} GPUs", demand.gpus),
            };
            let place = if labels.is_empty() { String::new() } else { format!(" on a node{with_labels}") };
            format!("{wanted}{place}, behind the tasks of {}", holders.join(", "))
        }
    }
}
