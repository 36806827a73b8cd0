//! Joins what each job of a workflow says of it into one graph.

use std::collections::{BTreeMap, HashMap};

use chunkmill_mapreduce_protocol::workflow::Workflow;

/// A job, or a pipeline's stage that has none in this run.
#[derive(Debug, PartialEq)]
pub struct Step<'a> {
    pub name: &'a str,
    /// An index into the jobs.
    pub job: Option<usize>,
    /// Indexes of earlier steps, in order.
    pub needs: Vec<usize>,
    /// It has no job although a step that reads from it has, so its earlier output was used.
    pub is_unchanged: bool,
}

/// Each step comes after those that it needs, and otherwise in the order of the jobs. Clients write these notes, so a
/// need that is unknown or that closes a circle is left out.
pub fn steps<'a>(jobs: &[&'a Workflow]) -> Vec<Step<'a>> {
    let job_of: HashMap<_, _> = jobs.iter().enumerate().map(|(index, job)| (job.step.as_str(), index)).collect();
    let mut needs_of = BTreeMap::<&str, &[String]>::from_iter(job_of.keys().map(|&name| (name, &[][..])));
    needs_of.extend(jobs.iter().flat_map(|job| &job.needs).map(|(name, needs)| (name.as_str(), needs.as_slice())));
    let (mut steps, mut places) = (Vec::new(), HashMap::<&str, Option<usize>>::new());
    for root in jobs.iter().map(|job| job.step.as_str()).chain(needs_of.keys().copied()) {
        // A chain may be thousands of steps long, so this search keeps a stack of its own.
        let mut stack = vec![(root, false)];
        while let Some((name, has_needs_placed)) = stack.pop() {
            let Some(needs) = needs_of.get(name) else { continue };
            if has_needs_placed {
                let mut needs = Vec::from_iter(needs.iter().filter_map(|need| *places.get(need.as_str())?));
                needs.sort_unstable();
                needs.dedup();
                places.insert(name, Some(steps.len()));
                steps.push(Step { name, job: job_of.get(name).copied(), needs, is_unchanged: false });
            } else if !places.contains_key(name) {
                places.insert(name, None);
                stack.push((name, true));
                stack.extend(needs.iter().rev().map(|need| (need.as_str(), false)));
            }
        }
    }
    for index in (0..steps.len()).rev() {
        let (earlier, rest) = steps.split_at_mut(index);
        for &need in rest[0].needs.iter().filter(|_| rest[0].job.is_some() || rest[0].is_unchanged) {
            earlier[need].is_unchanged = earlier[need].job.is_none();
        }
    }
    steps
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each entry is written `STEP NEED...`.
    fn job(step: &str, entries: &[&str]) -> Workflow {
        let entry = |text: &&str| {
            let mut words = text.split(' ').map(str::to_owned);
            (words.next().unwrap(), words.collect())
        };
        Workflow { step: step.to_owned(), needs: entries.iter().map(entry).collect(), ..Workflow::default() }
    }

    #[test]
    fn stages_without_a_job_take_their_places_in_the_graph() {
        let graph = ["a-report join", "join left right", "left source", "right source", "source"];
        let jobs = [job("right", &graph), job("join", &graph)];
        let step = |name, job, needs: &[usize], is_unchanged| Step { name, job, needs: needs.into(), is_unchanged };
        let expected = [
            step("source", None, &[], true),
            step("right", Some(0), &[0], false),
            step("left", None, &[0], true),
            step("join", Some(1), &[1, 2], false),
            step("a-report", None, &[3], false),
        ];
        assert_eq!(steps(&jobs.each_ref()), expected);
    }

    #[test]
    fn circles_and_unknown_steps_are_left_out() {
        let jobs = [job("a", &["a a b gone"]), job("b", &["b a"]), job("c", &[])];
        let found = Vec::from_iter(steps(&jobs.each_ref()).into_iter().map(|step| (step.name, step.needs)));
        assert_eq!(found, [("b", vec![]), ("a", vec![0]), ("c", vec![])]);
    }
}
