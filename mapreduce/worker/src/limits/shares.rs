//! Decides, with no I/O, which task is killed when tasks together use more than their limit.

/// What the scheduler has set aside for a task.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub cores: u32,
    pub memory_bytes: u64,
    /// That is the job's `--memory`, and not just the size of the engine's buffers.
    pub is_reserved: bool,
}

/// One task's part in memory, or in processes.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub used: u64,
    pub cores: u32,
    /// Its share, if it has asked for one.
    pub reserved: Option<u64>,
    /// Its share is at least this.
    pub floor: u64,
}

/// The index and the share of the task that is furthest over its share, if the limit is passed and any is over. What is
/// not reserved is shared by cores. So unless floors or reservations exceed the limit, some task is over.
pub fn furthest_over_share(limit: u64, claims: &[Claim]) -> Option<(usize, u64)> {
    if claims.iter().map(|claim| claim.used).sum::<u64>() <= limit {
        return None;
    }
    let unreserved = claims.iter().filter_map(|claim| claim.reserved).fold(limit, u64::saturating_sub);
    let cores: u64 = claims.iter().filter(|claim| claim.reserved.is_none()).map(|claim| u64::from(claim.cores)).sum();
    let by_cores = |claim: &Claim| (unreserved.saturating_mul(claim.cores.into()) / cores.max(1)).max(claim.floor);
    let shares = claims.iter().map(|claim| claim.reserved.unwrap_or_else(|| by_cores(claim))).enumerate();
    shares.filter(|&(index, share)| claims[index].used > share).max_by_key(|&(index, share)| claims[index].used - share)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn using(used: u64) -> Claim {
        Claim { used, cores: 1, reserved: None, floor: 0 }
    }

    #[test]
    fn a_task_may_exceed_its_share_while_there_is_room() {
        assert_eq!(furthest_over_share(100, &[using(97), using(1), using(2)]), None);
        assert_eq!(furthest_over_share(99, &[using(97), using(1), using(2)]), Some((0, 33)));
    }

    #[test]
    fn the_largest_task_is_spared_if_it_has_asked_for_that_much() {
        let reserved = Claim { reserved: Some(70), ..using(65) };
        assert_eq!(furthest_over_share(100, &[reserved, using(16), using(20)]), Some((2, 15)));
        assert_eq!(furthest_over_share(100, &[Claim { cores: 3, ..using(70) }, using(31)]), Some((1, 25)));
        assert_eq!(furthest_over_share(100, &[Claim { used: 95, ..reserved }, using(6)]), Some((0, 70)));
    }

    #[test]
    fn small_tasks_do_not_die_for_what_other_programs_use() {
        let small = |used| Claim { floor: 10, ..using(used) };
        assert_eq!(furthest_over_share(0, &[small(10), small(3), Claim { reserved: Some(50), ..using(40) }]), None);
        assert_eq!(furthest_over_share(0, &[small(10), small(11)]), Some((1, 10)));
    }

    #[test]
    fn some_task_is_over_its_share_whenever_the_limit_is_passed() {
        for (a, b, c) in (0..12).flat_map(|a| (0..12).flat_map(move |b| (0..12).map(move |c| (a, b, c)))) {
            let claims = [using(a), Claim { cores: 2, ..using(b) }, Claim { reserved: Some(4), ..using(c) }];
            assert_eq!(furthest_over_share(11, &claims).is_some(), a + b + c > 11, "{claims:?}");
        }
    }
}
