//! Works out which stages wait for which, from the paths that they read and write. It touches no file.

use std::path::{Component, Path, PathBuf};

use chunkmill_dfs_protocol::pattern;
use chunkmill_dfs_state::is_hidden;
use chunkmill_mapreduce_protocol::outside::location;

use crate::error::GraphError;

/// Makes a path absolute, and gives two names of one place the same spelling.
pub type Resolve<'a> = &'a dyn Fn(&Path) -> PathBuf;

/// What one stage reads and writes.
pub struct StagePaths<'a> {
    pub name: &'a str,
    /// What its relative paths start from.
    pub base: &'a Path,
    /// Paths or patterns.
    pub reads: Vec<&'a str>,
    /// Other paths that it may open. They count where they lie in another stage's output.
    pub may_open: Vec<String>,
    pub writes: &'a str,
    /// The stages whose output it is known to read by another name, such as through a link.
    pub linked: Vec<usize>,
}

#[derive(Debug)]
pub struct StageGraph {
    /// For each stage, those whose output it reads.
    pub needs: Vec<Vec<usize>>,
    /// Every stage after all that it needs, and otherwise in the order in which they were added.
    pub order: Vec<usize>,
}

impl StageGraph {
    pub fn new(stages: &[StagePaths], resolve: Resolve) -> Result<Self, GraphError> {
        let outputs: Vec<_> =
            stages.iter().map(|stage| normalize(&resolve(&stage.base.join(as_path(stage.writes))))).collect();
        check_distinct(stages, &outputs)?;
        let needs_of = |stage: &StagePaths| {
            let resolve = |path: &Path| resolve(&stage.base.join(path));
            let reads: Vec<_> = stage.reads.iter().map(|path| InputPath::new(&resolve, &as_path(path))).collect();
            let may_open: Vec<_> = stage.may_open.iter().map(|path| normalize(&resolve(path.as_ref()))).collect();
            let is_needed = |&other: &usize| {
                stage.linked.contains(&other)
                    || reads.iter().any(|read| read.reaches(&outputs[other]))
                    || stages[other].name != stage.name && may_open.iter().any(|path| path.starts_with(&outputs[other]))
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

/// A URI becomes an absolute path under a folder that is named after its scheme, so that it is compared like any other.
pub fn as_path(typed: &str) -> String {
    location::normalise(typed)
        .ok()
        .flatten()
        .map_or_else(|| typed.to_owned(), |uri| format!("/{}", uri.replacen("//", "/", 1)))
}

fn check_distinct(stages: &[StagePaths], outputs: &[PathBuf]) -> Result<(), GraphError> {
    for (index, (stage, output)) in stages.iter().zip(outputs).enumerate() {
        for (earlier, theirs) in stages[..index].iter().zip(outputs) {
            if earlier.name == stage.name {
                return Err(GraphError::DuplicateName(stage.name.to_owned()));
            }
            if output.starts_with(theirs) || theirs.starts_with(output) {
                return Err(GraphError::OverlappingOutputs {
                    stages: [earlier.name, stage.name].map(String::from),
                    outputs: [earlier.writes, stage.writes].map(String::from),
                });
            }
        }
    }
    Ok(())
}

/// Each stage that could not be placed needs another such, so following those needs leads into a cycle.
fn cycle(stages: &[StagePaths], needs: &[Vec<usize>], placed: &[bool], mut stage: usize) -> GraphError {
    let mut walk = Vec::new();
    while !walk.contains(&stage) {
        walk.push(stage);
        stage = *needs[stage].iter().find(|&&need| !placed[need]).expect("a stage with no need left is placed");
    }
    let StagePaths { name, writes, .. } = stages[stage];
    let others = walk.iter().skip_while(|&&earlier| earlier != stage).skip(1);
    let through: Vec<_> = others.map(|&other| stages[other].name.to_owned()).collect();
    if through.is_empty() {
        return GraphError::ReadsOwnOutput { stage: name.to_owned(), output: writes.to_owned() };
    }
    GraphError::Cycle { stage: name.to_owned(), through }
}

/// An input is taken literally if it exists, and as a pattern if not. Which holds is only known when the stage starts,
/// so both readings are kept.
struct InputPath {
    literal: PathBuf,
    pattern: Option<String>,
}

impl InputPath {
    fn new(resolve: Resolve, path: &str) -> Self {
        let is_special = |c: char| pattern::is_pattern(c.encode_utf8(&mut [0; 4]));
        let escape = |c| is_special(c).then_some('\\').into_iter().chain([c]);
        let pattern = path.find(is_special).map(|wildcard| {
            let (folder, rest) = path.split_at(path[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
            let folder: String = resolve(folder.as_ref()).to_string_lossy().chars().flat_map(escape).collect();
            normalize(&Path::new(&folder).join(rest)).to_string_lossy().into_owned()
        });
        Self { literal: normalize(&resolve(path.as_ref())), pattern }
    }

    /// Whether this could name anything in the folder `output`, whatever that will hold.
    fn reaches(&self, output: &Path) -> bool {
        let mut ancestors = OutputAncestors { output, entered: false };
        let alternatives = self.pattern.as_deref().and_then(pattern::alternatives).unwrap_or_default();
        ancestors.reaches(&self.literal)
            || alternatives.iter().any(|alternative| pattern::expand(alternative, &mut ancestors).is_ok())
            || ancestors.entered
    }
}

/// A file tree that holds only a stage's output folder and the folders above it. Patterns are matched against it.
struct OutputAncestors<'a> {
    output: &'a Path,
    /// Whether a pattern has looked inside the output.
    entered: bool,
}

impl OutputAncestors<'_> {
    fn reaches(&self, path: &Path) -> bool {
        match self.output.strip_prefix(path) {
            Ok(below) => !below.iter().any(|name| is_hidden(&name.to_string_lossy())),
            Err(_) => path.starts_with(self.output),
        }
    }
}

impl pattern::Folders for OutputAncestors<'_> {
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

fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(normal.pop()),
            other => normal.push(other),
        }
    }
    normal
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(path: &Path) -> PathBuf {
        Path::new("/my [1]").join(path)
    }

    /// Each stage is written `NAME READ... WRITE`.
    fn graph(stages: &[&str]) -> Result<StageGraph, GraphError> {
        let stages = stages.iter().map(|stage| {
            let mut words: Vec<_> = stage.split(' ').collect();
            StagePaths {
                name: words.remove(0),
                writes: words.pop().unwrap(),
                reads: words,
                may_open: Vec::new(),
                linked: Vec::new(),
                base: "".as_ref(),
            }
        });
        StageGraph::new(&stages.collect::<Vec<_>>(), &resolve)
    }

    #[test]
    fn stages_come_after_those_that_they_read_and_otherwise_as_written() {
        let graph =
            graph(&["join /l /r /j", "right /src /r", "other /in /o", "left /src /l", "source /in /src"]).unwrap();
        assert_eq!(graph.order, [2, 4, 1, 3, 0]);
        assert_eq!(graph.needs, [vec![1, 3], vec![4], vec![], vec![4], vec![]]);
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
            assert_eq!(
                InputPath::new(&resolve, read).reaches(&normalize(&resolve(output.as_ref()))),
                expected,
                "{read}"
            );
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
            let message = graph(stages).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
