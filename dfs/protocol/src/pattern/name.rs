//! The part of a pattern between two slashes.
//!
//! Matching is by character, where `globset` goes by byte and so lets `?` miss an accented letter.

use chunkmill_dfs_state::is_hidden;

#[derive(Clone)]
enum PatternToken {
    Literal(char),
    /// Matches one character. `?` is a negated class with no ranges.
    Class {
        negated: bool,
        ranges: Vec<(char, char)>,
    },
    Star,
    /// `**`, which may also stand for slashes.
    DoubleStar,
}

impl PatternToken {
    fn takes(&self, found: char) -> bool {
        match self {
            Self::Literal(wanted) => *wanted == found,
            Self::Class { negated, ranges } => {
                ranges.iter().any(|&(low, high)| (low..=high).contains(&found)) != *negated
            }
            Self::Star | Self::DoubleStar => false,
        }
    }
}

pub struct NamePattern {
    /// What comes before the first wildcard.
    pub prefix: String,
    rest: Vec<PatternToken>,
}

/// The two ways in which `a**b` can match, where `a` and `b` may be empty.
pub struct Descent {
    /// `a*b` in the folder itself, and `a*` for the folders to go down into. Without an `a`, the descent starts at the
    /// folder itself.
    pub start: Option<(NamePattern, NamePattern)>,
    /// `*b`, at any depth.
    pub end: NamePattern,
}

impl NamePattern {
    pub fn parse(text: &str) -> Self {
        let mut pattern = Self { prefix: String::new(), rest: Vec::new() };
        let mut chars = text.chars();
        while let Some(next) = chars.next() {
            let token = match next {
                '*' if chars.as_str().starts_with('*') => {
                    chars = chars.as_str().trim_start_matches('*').chars();
                    PatternToken::DoubleStar
                }
                '*' => PatternToken::Star,
                '?' => PatternToken::Class { negated: true, ranges: Vec::new() },
                '\\' => PatternToken::Literal(chars.next().unwrap_or('\\')),
                '[' if let Some((class, after)) = parse_class(chars.as_str()) => {
                    chars = after.chars();
                    class
                }
                _ => PatternToken::Literal(next),
            };
            match token {
                PatternToken::Literal(literal) if pattern.rest.is_empty() => pattern.prefix.push(literal),
                _ => pattern.rest.push(token),
            }
        }
        pattern
    }

    pub fn is_literal(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn is_double_star(&self) -> bool {
        self.prefix.is_empty() && matches!(self.rest[..], [PatternToken::DoubleStar])
    }

    pub fn double_stars(&self) -> usize {
        self.rest.iter().filter(|token| matches!(token, PatternToken::DoubleStar)).count()
    }

    /// Takes the pattern apart at its first `**`, if it has one.
    pub fn descent(&self) -> Option<Descent> {
        let at = self.rest.iter().position(|token| matches!(token, PatternToken::DoubleStar))?;
        let (before, after) = (&self.rest[..at], &self.rest[at + 1..]);
        let around_star = |prefix: &str, before: &[PatternToken], after: &[PatternToken]| Self {
            prefix: prefix.to_owned(),
            rest: [before, &[PatternToken::Star], after].concat(),
        };
        let start = (at > 0 || !self.prefix.is_empty())
            .then(|| (around_star(&self.prefix, before, after), around_star(&self.prefix, before, &[])));
        Some(Descent { start, end: around_star("", &[], after) })
    }

    /// For a pattern without `**`.
    pub fn matches(&self, name: &str) -> bool {
        let Some(mut text) = name.strip_prefix(&self.prefix) else { return false };
        if is_hidden(name) && self.prefix.is_empty() {
            return false;
        }
        let mut tokens = self.rest.as_slice();
        // Only the latest star ever needs to take more, so matching is at worst quadratic.
        let mut after_star = None;
        while let Some(found) = text.chars().next() {
            match (tokens, after_star) {
                ([PatternToken::Star, rest @ ..], _) => (tokens, after_star) = (rest, Some((rest, text))),
                ([token, rest @ ..], _) if token.takes(found) => (tokens, text) = (rest, &text[found.len_utf8()..]),
                (_, Some((rest, from))) => {
                    (tokens, text) = (rest, &from[from.ceil_char_boundary(1)..]);
                    after_star = Some((tokens, text));
                }
                (_, None) => return false,
            }
        }
        tokens.iter().all(|token| matches!(token, PatternToken::Star))
    }
}

/// Reads what follows a `[`, and returns the class and the text after it; `None` if it never closes.
fn parse_class(text: &str) -> Option<(PatternToken, &str)> {
    let (negated, text) = text.strip_prefix(['!', '^']).map_or((false, text), |rest| (true, rest));
    // A `]` in first place is part of the class, and does not close it.
    let (end, _) = text.char_indices().skip(1).find(|&(_, found)| found == ']')?;
    let members: Vec<char> = text[..end].chars().collect();
    let (mut members, mut ranges) = (members.as_slice(), Vec::new());
    while let [low, '-', high, rest @ ..] | [low @ high, rest @ ..] = members {
        ranges.push((*low, *high));
        members = rest;
    }
    Some((PatternToken::Class { negated, ranges }, &text[end + 1..]))
}
