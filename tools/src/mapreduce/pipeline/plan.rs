//! Works out which stages wait for which, from the paths that they read and write. It touches no file.

use std::path::{Component, Path, PathBuf};

use chunkmill_dfs_protocol::pattern;
use chunkmill_dfs_state::is_hidden;

/// Makes a path absolute, and gives two names of one place the same spelling.
pub type Resolve<'a> = &'a dyn Fn(&Path) -> PathBuf;

/// What one stage reads and writes.
pub struct Footprint<'a> {
    pub name: &'a str,
    /// Paths or patterns.
    pub reads: Vec<&'a str>,
    /// Other paths that it may open. They count where they lie in another stage's output.
    pub named: &'a [String],
    pub writes: &'a str,
}

#[derive(Debug)]
pub struct Plan {
    /// For each stage, those whose output it reads.
    pub needs: Vec<Vec<usize>>,
    /// Every stage after all that it needs, and otherwise as in the file.
    pub order: Vec<usize>,
}

impl Plan {
    pub fn new(stages: &[Footprint], resolve: Resolve) -> Result<Self, String> {
        let outputs: Vec<_> = stages.iter().map(|stage| tidy(&resolve(stage.writes.as_ref()))).collect();
        check_distinct(stages, &outputs)?;
        let needs_of = |stage: &Footprint| {
            let reads: Vec<_> = stage.reads.iter().map(|path| Read::new(resolve, path)).collect();
            let named: Vec<_> = stage.named.iter().map(|path| tidy(&resolve(path.as_ref()))).collect();
            let is_needed = |&other: &usize| {
                reads.iter().any(|read| read.reaches(&outputs[other]))
                    || stages[other].name != stage.name && named.iter().any(|path| path.starts_with(&outputs[other]))
            };
            (0..stages.len()).filter(is_needed).collect()
        };
        let needs: Vec<Vec<_>> = stages.iter().map(needs_of).collect();
        let (mut order, mut placed) = (Vec::new(), vec![false; stages.len()]);
        while let Some(stuck) = placed.iter().position(|placed| !placed) {
            let ready = |&stage: &usize| !placed[stage] && needs[stage].iter().all(|&need| placed[need]);
            let next = (stuck..stages.len()).find(ready).ok_or_else(|| cycle(stages, &needs, &placed, stuck))?;
            placed[next] = true;
            order.push(next);
        }
        Ok(Self { needs, order })
    }
}

fn check_distinct(stages: &[Footprint], outputs: &[PathBuf]) -> Result<(), String> {
    for (index, (stage, output)) in stages.iter().zip(outputs).enumerate() {
        for (earlier, theirs) in stages[..index].iter().zip(outputs) {
            if earlier.name == stage.name {
                return Err(format!("two stages are named {:?}; rename one", stage.name));
            }
            if output.starts_with(theirs) || theirs.starts_with(output) {
                return Err(format!(
                    "stage {:?} writes {} and stage {:?} writes {}; give each a folder of its own",
                    earlier.name, earlier.writes, stage.name, stage.writes
                ));
            }
        }
    }
    Ok(())
}

/// Each stage that could not be placed needs another such, so following them comes round.
fn cycle(stages: &[Footprint], needs: &[Vec<usize>], placed: &[bool], mut stage: usize) -> String {
    let mut walk = Vec::new();
    while !walk.contains(&stage) {
        walk.push(stage);
        stage = *needs[stage].iter().find(|&&need| !placed[need]).expect("a stage with no need left is placed");
    }
    let Footprint { name, writes, .. } = stages[stage];
    let others = walk.iter().skip_while(|&&earlier| earlier != stage).skip(1);
    let others: String = others.map(|&other| format!("{:?}, which reads that of ", stages[other].name)).collect();
    if others.is_empty() {
        return format!("stage {name:?} reads its own output {writes}, which is a cycle; write it outside the input");
    }
    format!("the stages form a cycle: {name:?} reads the output of {others}{name:?}; change an input or an output")
}

/// A path means itself if it exists and is a pattern if not, and either may be so by the time that it is read.
struct Read {
    literal: PathBuf,
    pattern: Option<String>,
}

impl Read {
    fn new(resolve: Resolve, path: &str) -> Self {
        let is_special = |c: char| pattern::is_pattern(c.encode_utf8(&mut [0; 4]));
        let escape = |c| is_special(c).then_some('\\').into_iter().chain([c]);
        let pattern = path.find(is_special).map(|wildcard| {
            let (folder, rest) = path.split_at(path[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
            let folder: String = resolve(folder.as_ref()).to_string_lossy().chars().flat_map(escape).collect();
            tidy(&Path::new(&folder).join(rest)).to_string_lossy().into_owned()
        });
        Self { literal: tidy(&resolve(path.as_ref())), pattern }
    }

    /// Whether this could name anything in the folder `output`, whatever that will hold.
    fn reaches(&self, output: &Path) -> bool {
        let mut way = WayTo { output, entered: false };
        let alternatives = self.pattern.as_deref().and_then(pattern::alternatives).unwrap_or_default();
        way.reaches(&self.literal)
            || alternatives.iter().any(|alternative| pattern::expand(alternative, &mut way).is_ok())
            || way.entered
    }
}

/// A tree that holds the way to a stage's output, and nothing else.
struct WayTo<'a> {
    output: &'a Path,
    /// Whether a pattern has looked inside the output.
    entered: bool,
}

impl WayTo<'_> {
    fn reaches(&self, path: &Path) -> bool {
        match self.output.strip_prefix(path) {
            Ok(below) => !below.iter().any(|name| is_hidden(&name.to_string_lossy())),
            Err(_) => path.starts_with(self.output),
        }
    }
}

impl pattern::Folders for WayTo<'_> {
    fn exists(&mut self, path: &str) -> Result<bool, String> {
        Ok(self.reaches(path.as_ref()))
    }

    fn names(&mut self, folder: &str, _: &str) -> Result<Vec<String>, String> {
        self.entered |= Path::new(folder).starts_with(self.output);
        let next = self.output.strip_prefix(folder).ok().and_then(|below| below.iter().next());
        Ok(next.map(|name| name.to_string_lossy().into_owned()).into_iter().collect())
    }

    fn enters(&mut self, _: &str) -> Result<bool, String> {
        Ok(true)
    }
}

fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(tidy.pop()),
            other => tidy.push(other),
        }
    }
    tidy
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(path: &Path) -> PathBuf {
        Path::new("/my [1]").join(path)
    }

    /// Each stage is written `NAME READ... WRITE`.
    fn plan(stages: &[&str]) -> Result<Plan, String> {
        let stages = stages.iter().map(|stage| {
            let mut words: Vec<_> = stage.split(' ').collect();
            Footprint { name: words.remove(0), writes: words.pop().unwrap(), reads: words, named: &[] }
        });
        Plan::new(&stages.collect::<Vec<_>>(), &resolve)
    }

    #[test]
    fn stages_come_after_those_that_they_read_and_otherwise_as_written() {
        let plan =
            plan(&["join /l /r /j", "right /src /r", "other /in /o", "left /src /l", "source /in /src"]).unwrap();
        assert_eq!(plan.order, [2, 4, 1, 3, 0]);
        assert_eq!(plan.needs, [vec![1, 3], vec![4], vec![], vec![4], vec![]]);
    }

    #[test]
    fn an_output_is_read_through_any_path_that_could_reach_it() {
        for (read, output, expected) in [
            ("/w/a/", "/w//a", true),
            ("/w/a/part-00000", "/w/a", true),
            ("/w", "/w/a/b", true),
            ("/w/*", "/w/a/b", true),
            ("/w/?/day=*/part-*", "/w/a", true),
            ("/w/{a,b}/part-00000", "/w/b", true),
            ("/w/[x]", "/w/[x]", true),
            ("./x/../a", "a", true),
            ("a*/part-*", "/my [1]/ab", true),
            ("/w/**/part-*", "/w/a/b/c", true),
            ("/w/**/_tmp/*", "/w/a/_tmp/b", true),
            ("/w", "/w/_day=1", true),
            ("/w/**/part-*", "/w/_tmp/a", false),
            ("/w/ab", "/w/a", false),
            ("/w", "/w/_tmp/a", false),
            ("/w/*", "/w/.a", false),
            ("/w/*.txt", "/w/a", false),
            ("/w/{a,b}/part-*", "/w/c", false),
        ] {
            assert_eq!(Read::new(&resolve, read).reaches(&tidy(&resolve(output.as_ref()))), expected, "{read}");
        }
    }

    #[test]
    fn cycles_and_clashes_are_named() {
        for (stages, expected) in [
            (&["tail /a /t", "a /b /a", "b /in /a /b"][..], r#""a" reads the output of "b", which reads that of "a";"#),
            (&["a /data /data/out"], "reads its own output /data/out"),
            (&["a /in /x", "a /in /y"], r#"two stages are named "a""#),
            (&["a /in /x", "b /in /x/y"], "a folder of its own"),
        ] {
            let message = plan(stages).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }
}
