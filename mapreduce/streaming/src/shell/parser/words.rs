//! The words of a shell command: their quotes, escapes and expansions.

use super::{Parser, ends_word};
use crate::shell::syntax::Word;

/// Within backquotes the shell removes these escapes before it parses the command, so the text is not what runs.
const BACKQUOTE_ESCAPES: [&str; 4] = ["\\\\", "\\`", "\\$", "\\\""];

impl Parser<'_> {
    pub(super) fn at_word(&self) -> bool {
        let rest = self.rest();
        rest.starts_with(|first| !ends_word(first)) || rest.starts_with("<(") || rest.starts_with(">(")
    }

    /// A word for the reserved word at `start`.
    pub(super) fn literal(&self, start: usize, text: &str) -> Word {
        Word { span: start..start + text.len(), text: text.to_owned(), ..Word::default() }
    }

    pub(super) fn word(&mut self) -> Option<Word> {
        let (start, mut word) = (self.at, Word::default());
        loop {
            let from = self.at;
            if self.eat("<(") || self.eat(">(") {
                self.substitution(&mut word)?;
            } else if self.rest().starts_with('(') && word.text.ends_with(['=', '@', '?', '*', '+', '!']) {
                // An array's elements, or an extended pattern.
                self.skip_parentheses()?;
                word.text += &self.text[from..self.at];
            } else if self.at_word() {
                self.word_part(&mut word, false)?;
            } else {
                return (self.at > start).then_some(Word { span: start..self.at, ..word });
            }
        }
    }

    fn next_character(&mut self) -> Option<char> {
        self.rest().chars().next().inspect(|character| self.at += character.len_utf8())
    }

    /// Takes one character, quotation or expansion.
    fn word_part(&mut self, word: &mut Word, in_double_quotes: bool) -> Option<()> {
        let start = self.at;
        match self.next_character()? {
            '\\' => match self.next_character()? {
                '\n' => {}
                kept if in_double_quotes && !"$`\"\\".contains(kept) => word.text.extend(['\\', kept]),
                escaped => word.text.push(escaped),
            },
            '\'' if !in_double_quotes => {
                let (quoted, _) = self.rest().split_once('\'')?;
                word.text += quoted;
                self.at += quoted.len() + 1;
            }
            '"' => {
                while !self.eat("\"") {
                    self.word_part(word, true)?;
                }
            }
            opening @ ('$' | '`') => {
                let length = word.text.len();
                self.nested(|parser| match opening {
                    '$' => parser.expansion(word, in_double_quotes),
                    _ => parser.backquotes(word),
                })?;
                word.text.replace_range(length.., &self.text[start..self.at]);
                word.has_expansions = true;
            }
            plain => word.text.push(plain),
        }
        Some(())
    }

    /// What follows a `$`.
    fn expansion(&mut self, word: &mut Word, in_double_quotes: bool) -> Option<()> {
        if self.rest().starts_with("((") {
            self.skip_parentheses()?;
        } else if self.eat("(") {
            self.substitution(word)?;
        } else if self.eat("{") {
            while !self.eat("}") {
                self.word_part(word, in_double_quotes)?;
            }
        } else if !in_double_quotes && self.eat("'") {
            self.skip_escaped_up_to('\'')?;
        } else {
            self.eat("$");
        }
        Some(())
    }

    fn substitution(&mut self, word: &mut Word) -> Option<()> {
        word.has_expansions = true;
        word.substitutions.push(self.list()?);
        self.eat(")").then_some(())
    }

    fn backquotes(&mut self, word: &mut Word) -> Option<()> {
        let start = self.at;
        self.skip_escaped_up_to('`')?;
        let after = std::mem::replace(&mut self.at, start);
        if !BACKQUOTE_ESCAPES.iter().any(|escape| self.text[start..after].contains(escape)) {
            word.substitutions.extend(self.list_up_to(after - 1));
        }
        self.at = after;
        Some(())
    }

    fn skip_escaped_up_to(&mut self, end: char) -> Option<()> {
        loop {
            match self.next_character()? {
                '\\' => drop(self.next_character()?),
                character if character == end => return Some(()),
                _ => {}
            }
        }
    }

    /// Skips a `(` and everything up to its matching `)`.
    pub(super) fn skip_parentheses(&mut self) -> Option<()> {
        let mut open = 0;
        loop {
            if self.eat("(") {
                open += 1;
            } else if self.eat(")") {
                open -= 1;
            } else {
                self.word_part(&mut Word::default(), false)?;
            }
            if open == 0 {
                return Some(());
            }
        }
    }
}
