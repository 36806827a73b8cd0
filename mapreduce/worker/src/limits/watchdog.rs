//! The thread that watches the machine while tasks run, and kills the task that is to blame when a limit is passed.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::cgroup::TaskCgroup;
use super::machine::{Machine, Supply};
use super::overrun::{Overrun, Resource};
use super::settings::Limits;
use super::shares::{Claim, furthest_over_share};
use super::usage::{Survey, largest_foreign_task};
use super::watched_task::{TaskState, WatchList, WatchedTask};

const SHORTEST_POLL: Duration = Duration::from_millis(10);
const LONGEST_POLL: Duration = Duration::from_millis(100);
/// About the fastest that one core fills new memory.
const CORE_BYTES_PER_SECOND: f64 = 4e9;
/// How soon a changed limit of the node's own cgroup is noticed.
const MACHINE_REFRESH: Duration = Duration::from_secs(10);
/// Measuring tasks that turn out to be within the limits takes about 1/`SURVEY_SHARE` of the time.
const SURVEY_SHARE: u32 = 20;
const LONGEST_SURVEY_PAUSE: Duration = Duration::from_secs(1);
/// How long a shortage is left to a task that is dying, or to the worker of a larger task.
const RELIEF_TIME: Duration = Duration::from_secs(2);
/// A task with no more processes than this is never blamed for the machine's shortage, or for crowding its cores.
const FEW_PROCESSES: u64 = 256;
/// The machine is crowded when more than this many threads wait for each core.
const CROWD_PER_CORE: u64 = 32;

/// Returns when the list has been dropped.
pub fn run(limits: Limits, list: &Weak<WatchList>) {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64);
    // In a container too, the count of running threads is that of the whole machine.
    // SAFETY: it only reads a number.
    let host_cores = cores.max(unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(0) as u64);
    let (mut machine, mut found) = (Machine::find(), Instant::now());
    let [mut memory, mut processes] = [Resource::Memory, Resource::Processes].map(|it| Guard::new(it, limits));
    let mut fewest_processes = machine.processes().0.used;
    while let Some(tasks) = list.upgrade().map(|list| list.current()) {
        if tasks.is_empty() {
            std::thread::park();
            continue;
        }
        if found.elapsed() > MACHINE_REFRESH {
            (machine, found) = (Machine::find(), Instant::now());
        }
        let ((process_supply, running), memory_supply) = (machine.processes(), machine.memory());
        let now = Instant::now();
        let (checks_processes, checks_memory) =
            (processes.is_due(now, process_supply), memory.is_due(now, memory_supply));
        fewest_processes = fewest_processes.min(process_supply.used);
        let has_grown = process_supply.used > fewest_processes + FEW_PROCESSES.max(fewest_processes / 4);
        // Thousands of running processes would leave this thread so little CPU time that counting them took minutes.
        let mut stopped = Vec::new();
        if running > CROWD_PER_CORE * host_cores && (has_grown || checks_processes || checks_memory) {
            fewest_processes = process_supply.used;
            stopped.extend(tasks.iter().filter(|task| !task.cgroup.as_ref().is_some_and(TaskCgroup::shares_cpu)));
        }
        stopped.iter().for_each(|task| task.process.stop_group());
        lower_priority_of_crowds(&stopped);
        if checks_processes {
            processes.check(&tasks, process_supply, || machine.processes().0);
        }
        if checks_memory {
            memory.check(&tasks, memory_supply, || machine.memory());
        }
        stopped.iter().for_each(|task| task.process.resume_group());
        drop(tasks);
        let time_to_fill = memory_supply.spare.max(0) as f64 / (CORE_BYTES_PER_SECOND * cores as f64);
        std::thread::sleep(Duration::from_secs_f64(time_to_fill).clamp(SHORTEST_POLL, LONGEST_POLL));
    }
}

/// A task that forks without end would starve the daemon and its neighbours long before it reached the limit.
fn lower_priority_of_crowds(tasks: &[&Arc<WatchedTask>]) {
    let mut survey = Survey::default();
    for task in tasks {
        if survey.usage(task, Resource::Processes, true) > FEW_PROCESSES / 2 {
            task.process.lower_priority(survey.members(&task.process.roots()).iter().map(|member| member.pid));
        }
    }
}

/// Enforces the limit on one resource.
struct Guard {
    resource: Resource,
    /// With the name of its setting. Without one, the limit is only what the machine can spare.
    fixed_limit: Option<(u64, &'static str)>,
    /// Of what tasks may have, for the size of a task that is too small to blame.
    memory_bytes: u64,
    next_survey: Instant,
    short_since: Option<Instant>,
    /// When a task was last killed, and what the machine could spare right after.
    last_kill: Option<(Instant, i64)>,
}

impl Guard {
    fn new(resource: Resource, limits: Limits) -> Self {
        let [memory_name, process_name] = limits.setting_names();
        let fixed_limit = match resource {
            Resource::Memory => limits.is_memory_set.then_some((limits.memory_bytes, memory_name)),
            Resource::Processes => Some((limits.processes, process_name)),
        };
        let (memory_bytes, next_survey) = (limits.memory_bytes, Instant::now());
        Self { resource, fixed_limit, memory_bytes, next_survey, short_since: None, last_kill: None }
    }

    /// Whether to measure the tasks, which is only if the whole machine's figures allow that they are over a limit.
    fn is_due(&mut self, now: Instant, supply: Supply) -> bool {
        // A dying task takes a while to free what it holds. But the shortage gets worse only if another is growing.
        let is_easing = self.last_kill.is_some_and(|(killed, spare)| {
            now < killed + RELIEF_TIME && supply.spare > spare - supply.reserve as i64 / 4
        });
        let is_short = supply.spare < 0 && !is_easing;
        let is_news = is_short && self.short_since.is_none();
        self.short_since = is_short.then(|| self.short_since.unwrap_or(now));
        let may_be_over = is_short || self.fixed_limit.is_some_and(|(limit, _)| supply.used > limit);
        may_be_over && (now >= self.next_survey || is_news)
    }

    fn check(&mut self, tasks: &[Arc<WatchedTask>], supply: Supply, read_again: impl Fn() -> Supply) {
        let began = Instant::now();
        if self.enforce(tasks, self.short_since.map(|_| supply)) {
            self.last_kill = Some((Instant::now(), read_again().spare.min(0)));
        } else {
            self.next_survey = Instant::now() + (began.elapsed() * SURVEY_SHARE).min(LONGEST_SURVEY_PAUSE);
        }
    }

    /// Returns whether it has killed anything.
    fn enforce(&self, tasks: &[Arc<WatchedTask>], shortage: Option<Supply>) -> bool {
        let tasks = Vec::from_iter(tasks.iter().filter(|task| !matches!(*task.state(), TaskState::Killed(_))));
        let mut survey = Survey::default();
        let mut measure = |is_exact| Vec::from_iter(tasks.iter().map(|it| survey.usage(it, self.resource, is_exact)));
        let passed = |usages: &[u64]| self.fixed_limit.filter(|(limit, _)| usages.iter().sum::<u64>() > *limit);
        if shortage.is_none() && passed(&measure(false)).is_none() {
            return false;
        }
        let usages = measure(true);
        let (limit, setting) = match (passed(&usages), shortage) {
            (Some((limit, setting)), _) => (limit, Some(setting)),
            (None, Some(supply)) => (usages.iter().sum::<u64>().saturating_add_signed(supply.spare), None),
            (None, None) => return false,
        };
        // An idle process that has ended its last run but is not dropped yet holds nothing.
        let mut has_killed = false;
        for (task, used) in tasks.iter().zip(&usages) {
            has_killed |= *used > 0 && task.kill_if_idle();
        }
        if has_killed {
            return true;
        }
        let is_shortage = setting.is_none();
        let claims = tasks.iter().zip(&usages).map(|(task, used)| self.claim(task, *used, is_shortage));
        let Some((index, share)) = furthest_over_share(limit, &Vec::from_iter(claims)) else { return false };
        let (resource, used) = (self.resource, usages[index]);
        if let Some(supply) = shortage.filter(|_| is_shortage)
            && self.short_since.is_some_and(|since| since.elapsed() < RELIEF_TIME)
            && largest_foreign_task(resource, supply.is_of_cgroup) > used
        {
            return false;
        }
        let overrun = Overrun { resource, used, share: (share < limit).then_some(share), limit, setting, is_shortage };
        tracing::warn!(folder = %tasks[index].folder.display(), ?overrun, "a task is killed for passing a limit");
        tasks[index].kill_for(overrun)
    }

    /// When it `is_shortage` of the whole machine, other programs may be the cause, and a small task is not blamed.
    fn claim(&self, task: &WatchedTask, used: u64, is_shortage: bool) -> Claim {
        let demand = task.demand;
        let (reserved, floor) = match self.resource {
            Resource::Memory => {
                let small_bytes = demand.memory_bytes.saturating_mul(2).min(self.memory_bytes / 8);
                (demand.is_reserved.then_some(demand.memory_bytes), small_bytes)
            }
            Resource::Processes => (None, FEW_PROCESSES),
        };
        Claim { used, cores: demand.cores, reserved, floor: if is_shortage { floor } else { 0 } }
    }
}

#[cfg(test)]
mod tests {
    use super::super::machine::Capacity;
    use super::super::settings::LimitSettings;
    use super::*;

    const GIB: u64 = 1 << 30;

    fn memory_guard(memory_bytes: Option<u64>) -> Guard {
        let capacity = Capacity { memory_bytes: 20 * GIB, processes: 32_768, account_processes: 32_768 };
        Guard::new(Resource::Memory, Limits::new(LimitSettings { memory_bytes, processes: None }, 2, capacity, true))
    }

    fn supply(used: u64, spare: i64) -> Supply {
        Supply { used, spare, reserve: GIB, is_of_cgroup: false }
    }

    #[test]
    fn tasks_are_measured_only_when_a_limit_may_be_passed() {
        let (mut plain, mut limited, now) = (memory_guard(None), memory_guard(Some(4 * GIB)), Instant::now());
        assert_eq!([1, -1].map(|spare| plain.is_due(now, supply(19 * GIB, spare))), [false, true]);
        assert_eq!([4, 5].map(|used| limited.is_due(now, supply(used * GIB, 1))), [false, true]);
        limited.next_survey = now + LONGEST_SURVEY_PAUSE;
        assert_eq!([1, -1, -1].map(|spare| limited.is_due(now, supply(5 * GIB, spare))), [false, true, false]);
    }

    #[test]
    fn no_second_task_dies_for_memory_that_the_first_is_still_freeing() {
        let (mut guard, now) = (memory_guard(None), Instant::now());
        guard.last_kill = Some((now, -100));
        assert!(!guard.is_due(now, supply(19 * GIB, -200)));
        assert!(guard.is_due(now, supply(19 * GIB, -(GIB as i64) / 2)));
        assert!(guard.is_due(now + RELIEF_TIME, supply(19 * GIB, -200)));
    }
}
