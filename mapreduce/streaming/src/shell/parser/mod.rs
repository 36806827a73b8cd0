//! The grammar of POSIX `sh`, with bash's usual additions. It finds the structure, and leaves errors to the shell.

mod words;

use super::syntax::{AndOr, Command, List, Operator, Part, Redirection, ShellPipeline};

const MAX_DEPTH: u32 = 64;
const LIST_ENDS: [&str; 8] = ["then", "elif", "else", "fi", "do", "done", "esac", "}"];
/// Each operator comes before its own prefixes, so the longest one matches.
const REDIRECTIONS: [&str; 12] = ["<<<", "<<-", "<<", "<&", "<>", "<", ">>", ">&", ">|", ">", "&>>", "&>"];
const CASE_ITEM_ENDS: [&str; 3] = [";;&", ";;", ";&"];

pub struct Parser<'a> {
    pub(super) text: &'a str,
    pub(super) at: usize,
    /// To bash, `((` opens arithmetic. To other shells it opens two subshells.
    is_bash: bool,
    depth: u32,
    /// The delimiters of the here-documents that start on the next line, and whether TABs may precede each.
    here_documents: Vec<(String, bool)>,
}

/// `None` if the text is no well-formed command.
pub fn parse(text: &str, is_bash: bool) -> Option<List> {
    Parser { text, at: 0, is_bash, depth: 0, here_documents: Vec::new() }.whole()
}

pub(super) fn ends_word(character: char) -> bool {
    " \t\n|&;()<>".contains(character)
}

impl<'a> Parser<'a> {
    fn whole(mut self) -> Option<List> {
        self.list().filter(|_| self.rest().is_empty())
    }

    /// The commands from here to `end`.
    pub(super) fn list_up_to(&self, end: usize) -> Option<List> {
        Parser { text: &self.text[..end], here_documents: Vec::new(), ..*self }.whole()
    }

    pub(super) fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    pub(super) fn eat(&mut self, token: &str) -> bool {
        let found = self.rest().starts_with(token);
        self.at += if found { token.len() } else { 0 };
        found
    }

    /// Limits the depth of nesting, so that the parser cannot overflow its stack.
    pub(super) fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth += 1;
        let parsed = if self.depth > MAX_DEPTH { None } else { parse(self) };
        self.depth -= 1;
        parsed
    }

    fn line(&self) -> &'a str {
        self.rest().split('\n').next().unwrap_or_default()
    }

    fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\\\n") {}
        if self.rest().starts_with('#') {
            self.at += self.line().len();
        }
    }

    fn skip_lines(&mut self) {
        self.skip_blanks();
        while self.eat("\n") {
            for (delimiter, is_indented) in std::mem::take(&mut self.here_documents) {
                while !self.rest().is_empty() {
                    let line = self.line();
                    self.at += line.len();
                    self.eat("\n");
                    if delimiter == if is_indented { line.trim_start_matches('\t') } else { line } {
                        break;
                    }
                }
            }
            self.skip_blanks();
        }
    }

    /// The next word as it is written, which is how a reserved word is known.
    fn keyword(&self) -> &'a str {
        self.rest().split(ends_word).next().unwrap_or_default()
    }

    fn eat_keyword(&mut self, keyword: &str) -> bool {
        self.keyword() == keyword && self.eat(keyword)
    }

    fn at_list_end(&self) -> bool {
        let rest = self.rest();
        rest.is_empty()
            || rest.starts_with(')')
            || CASE_ITEM_ENDS.iter().any(|end| rest.starts_with(end))
            || LIST_ENDS.contains(&self.keyword())
    }

    pub(super) fn list(&mut self) -> Option<List> {
        let mut list = List::new();
        loop {
            self.skip_lines();
            if self.at_list_end() {
                return Some(list);
            }
            let mut item = self.and_or()?;
            item.in_background = self.eat("&");
            let is_ended = item.in_background || self.at_list_end() || self.eat(";") || self.rest().starts_with('\n');
            list.push(is_ended.then_some(item)?);
        }
    }

    fn and_or(&mut self) -> Option<AndOr> {
        let (start, mut pipelines, mut operators) = (self.at, Vec::new(), Vec::new());
        loop {
            let pipeline = self.pipeline()?;
            let span = start..pipeline.span.end;
            pipelines.push(pipeline);
            let is_or = self.eat("||");
            if !is_or && !self.eat("&&") {
                return Some(AndOr { span, pipelines, operators, in_background: false });
            }
            operators.push(Operator { span: self.at - 2..self.at, is_or });
            self.skip_lines();
        }
    }

    fn pipeline(&mut self) -> Option<ShellPipeline> {
        let (start, is_negated, mut commands) = (self.at, self.eat_keyword("!"), Vec::new());
        loop {
            self.skip_blanks();
            let command = self.nested(Self::command)?;
            let span = start..command.span.end;
            commands.push(command);
            if self.rest().starts_with("||") || !(self.eat("|&") || self.eat("|")) {
                return Some(ShellPipeline { span, is_negated, commands });
            }
            self.skip_lines();
        }
    }

    /// Parses one command, and skips the blanks after it.
    fn command(&mut self) -> Option<Command> {
        let mut command = Command { span: self.at..self.at, ..Command::default() };
        let is_simple = !self.compound(&mut command)?;
        loop {
            command.span.end = self.at;
            self.skip_blanks();
            if let Some(operator) = self.redirection_operator() {
                self.skip_blanks();
                let target = self.word()?;
                if matches!(operator, "<<" | "<<-") {
                    self.here_documents.push((target.text.clone(), operator == "<<-"));
                }
                command.redirections.push(Redirection { operator, target });
            } else if is_simple && self.at_word() {
                let is_assignment = command.words.is_empty() && self.at_assignment();
                if is_assignment { &mut command.assignments } else { &mut command.words }.push(self.word()?);
            } else if command.words.len() == 1 && self.rest().starts_with('(') {
                return self.function(command.words.pop()?.text, command.span.start);
            } else {
                return Some(command).filter(|command| !command.span.is_empty());
            }
        }
    }

    fn at_assignment(&self) -> bool {
        let name = self.keyword().split_once('=').map_or("", |(name, _)| name.trim_end_matches('+'));
        !name.is_empty() && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
    }

    fn redirection_operator(&mut self) -> Option<&'static str> {
        let rest = self.rest().trim_start_matches(|character: char| character.is_ascii_digit());
        let is_substitution = rest.starts_with("<(") || rest.starts_with(">(");
        let operator = REDIRECTIONS.into_iter().find(|operator| rest.starts_with(operator) && !is_substitution)?;
        self.at = self.text.len() - rest.len() + operator.len();
        Some(operator)
    }

    fn function(&mut self, name: String, start: usize) -> Option<Command> {
        if self.eat("(") {
            self.skip_blanks();
            self.eat(")").then_some(())?;
        }
        self.skip_lines();
        let body = self.nested(Self::command)?;
        let span = body.span.clone();
        let pipelines = vec![ShellPipeline { span: span.clone(), is_negated: false, commands: vec![body] }];
        let list = vec![AndOr { span: span.clone(), pipelines, operators: Vec::new(), in_background: false }];
        Some(Command { span: start..span.end, parts: vec![(Part::Function(name), list)], ..Command::default() })
    }

    /// Returns whether a compound command starts here.
    fn compound(&mut self, command: &mut Command) -> Option<bool> {
        let (start, keyword) = (self.at, self.keyword());
        if self.is_bash && self.rest().starts_with("((") {
            self.skip_parentheses()?;
            if self.text[..self.at].ends_with("))") {
                command.words.push(self.literal(start, "(("));
                return Some(true);
            }
            self.at = start;
        }
        if self.eat("(") {
            command.parts.push((Part::Body, self.list()?));
            return self.eat(")").then_some(true);
        }
        self.at += keyword.len();
        match keyword {
            "{" => self.part(command, Part::Body, "}")?,
            "if" => self.branches(command)?,
            "while" | "until" => {
                self.part(command, Part::Condition, "do")?;
                self.part(command, Part::Body, "done")?;
            }
            "for" => self.for_loop(command)?,
            "case" => self.case(command)?,
            "[[" => {
                command.words.push(self.literal(start, keyword));
                self.extended_test(command)?;
            }
            "function" => {
                self.skip_blanks();
                let name = self.word()?.text;
                self.skip_blanks();
                *command = self.function(name, start)?;
                self.at = command.span.end;
            }
            _ => self.at = start,
        }
        Some(self.at > start)
    }

    fn part(&mut self, command: &mut Command, part: Part, end: &str) -> Option<()> {
        command.parts.push((part, self.list()?));
        self.eat_keyword(end).then_some(())
    }

    fn branches(&mut self, command: &mut Command) -> Option<()> {
        loop {
            self.part(command, Part::Condition, "then")?;
            command.parts.push((Part::Body, self.list()?));
            if self.eat_keyword("else") {
                return self.part(command, Part::Body, "fi");
            } else if !self.eat_keyword("elif") {
                return self.eat_keyword("fi").then_some(());
            }
        }
    }

    fn for_loop(&mut self, command: &mut Command) -> Option<()> {
        self.skip_blanks();
        if self.rest().starts_with("((") {
            self.skip_parentheses()?
        } else {
            drop(self.word()?)
        }
        self.skip_lines();
        if self.eat_keyword("in") {
            self.skip_blanks();
            while self.at_word() {
                command.subjects.push(self.word()?);
                self.skip_blanks();
            }
        }
        self.eat(";");
        self.skip_lines();
        self.eat_keyword("do").then_some(())?;
        self.part(command, Part::Body, "done")
    }

    fn case(&mut self, command: &mut Command) -> Option<()> {
        self.skip_blanks();
        command.subjects.push(self.word()?);
        self.skip_lines();
        self.eat_keyword("in").then_some(())?;
        self.skip_lines();
        while !self.eat_keyword("esac") {
            self.eat("(");
            loop {
                self.skip_blanks();
                self.word()?;
                self.skip_blanks();
                if !self.eat("|") {
                    break;
                }
            }
            self.eat(")").then_some(())?;
            command.parts.push((Part::Body, self.list()?));
            let _last_needs_none = CASE_ITEM_ENDS.iter().any(|end| self.eat(end));
            self.skip_lines();
        }
        Some(())
    }

    /// Within `[[ ... ]]`, characters such as `|` and `<` are no operators.
    fn extended_test(&mut self, command: &mut Command) -> Option<()> {
        while !self.eat_keyword("]]") {
            if self.at_word() {
                command.words.push(self.word()?);
            } else {
                self.at += self.rest().chars().next()?.len_utf8();
            }
        }
        Some(())
    }
}
