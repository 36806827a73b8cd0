//! The structure of a shell command, with the place of each part in its text.

use std::ops::Range;

/// Commands that `;`, `&` or line ends separate.
pub type List = Vec<AndOr>;

/// Pipelines that `&&` and `||` join.
pub struct AndOr {
    pub span: Range<usize>,
    pub pipelines: Vec<ShellPipeline>,
    /// Operator `i` stands between pipelines `i` and `i + 1`.
    pub operators: Vec<Operator>,
    pub in_background: bool,
}

pub struct Operator {
    pub span: Range<usize>,
    pub is_or: bool,
}

pub struct ShellPipeline {
    pub span: Range<usize>,
    pub is_negated: bool,
    /// Never empty.
    pub commands: Vec<Command>,
}

#[derive(Default)]
pub struct Command {
    pub span: Range<usize>,
    pub assignments: Vec<Word>,
    /// The program and its arguments. Empty in a compound command, such as a loop.
    pub words: Vec<Word>,
    /// The words of a `for` or a `case`.
    pub subjects: Vec<Word>,
    pub redirections: Vec<Redirection>,
    /// The lists inside a compound command.
    pub parts: Vec<(Part, List)>,
}

#[derive(PartialEq, Eq)]
pub enum Part {
    /// What follows `if`, `elif`, `while` or `until`.
    Condition,
    /// Its status becomes that of the compound command.
    Body,
    /// The body of the function of this name.
    Function(String),
}

pub struct Redirection {
    pub operator: &'static str,
    pub target: Word,
}

#[derive(Default)]
pub struct Word {
    pub span: Range<usize>,
    /// Without its quotes. Expansions are left as they were written.
    pub text: String,
    pub has_expansions: bool,
    /// The commands in its `$(...)`, backquotes and `<(...)`.
    pub substitutions: Vec<List>,
}

impl Word {
    pub fn base_name(&self) -> &str {
        self.text.rsplit('/').next().unwrap_or_default()
    }
}

impl ShellPipeline {
    pub fn last(&self) -> &Command {
        self.commands.last().expect("a pipeline has a command")
    }
}

impl Command {
    pub fn all_words(&self) -> impl Iterator<Item = &Word> {
        let targets = self.redirections.iter().map(|redirection| &redirection.target);
        self.assignments.iter().chain(&self.words).chain(&self.subjects).chain(targets)
    }
}

/// Visits every command, however deep it lies.
pub fn walk<'a>(list: &'a List, visit: &mut impl FnMut(&'a Command)) {
    for command in list.iter().flat_map(|item| &item.pipelines).flat_map(|pipeline| &pipeline.commands) {
        visit(command);
        let substitutions = command.all_words().flat_map(|word| &word.substitutions);
        command.parts.iter().map(|(_, list)| list).chain(substitutions).for_each(|list| walk(list, visit));
    }
}
