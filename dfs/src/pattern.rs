//! Patterns in paths: `*`, `?`, `[a-z]` and `{a,b}`, expanded over any tree.
//!
//! Matching is by character, where `globset` goes by byte and so lets `?` miss an accented letter.

use std::collections::BTreeSet;

use chunkmill_dfs_state::{Refusal, is_hidden, opening};

pub const MAX_PATTERN_BYTES: usize = 64 << 10;
const MAX_ALTERNATIVES: usize = 4096;
const MAX_MATCHES: usize = 1 << 20;

/// Whether `text` has any character with a meaning in patterns.
pub fn is_pattern(text: &str) -> bool {
    text.contains(['*', '?', '[', '{', '\\'])
}

/// The paths that `pattern` stands for, in byte order. One that exists as typed stands for itself.
///
/// As in a shell, a final `/` takes folders only, so `exists` must deny a file whose path ends so.
/// `names(folder, prefix)` lists a folder, or nothing if it is none; it may leave out names without that prefix.
pub fn expand(
    pattern: &str,
    mut exists: impl FnMut(&str) -> bool,
    mut names: impl FnMut(&str, &str) -> Vec<String>,
) -> Result<Vec<String>, Refusal> {
    if exists(pattern) {
        return Ok(vec![pattern.to_owned()]);
    }
    let too_wide = || Refusal::PatternTooWide(opening(pattern));
    let mut matches = BTreeSet::new();
    for alternative in alternatives(pattern).ok_or_else(too_wide)? {
        let mut paths = vec![if alternative.starts_with('/') { "/" } else { "" }.to_owned()];
        for part in alternative.split('/').filter(|part| !part.is_empty()) {
            let part = NamePattern::parse(part);
            let mut below = Vec::new();
            for folder in &paths {
                below.extend(part.matches_in(folder, &mut names));
                if matches.len() + below.len() > MAX_MATCHES {
                    return Err(too_wide());
                }
            }
            paths = below;
        }
        let ending = if alternative.ends_with('/') { "/" } else { "" };
        matches.extend(paths.into_iter().filter(|path| exists(&format!("{path}{ending}"))));
    }
    Ok(matches.into_iter().collect())
}

/// Multiplies out the braces, or gives `None` past the limits.
fn alternatives(pattern: &str) -> Option<Vec<String>> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return None;
    }
    let (mut done, mut open) = (Vec::new(), vec![pattern.to_owned()]);
    let mut bytes_left = 256 * MAX_PATTERN_BYTES;
    while let Some(text) = open.pop() {
        let Some(cuts) = first_closed_braces(&text) else {
            done.push(text);
            continue;
        };
        let (before, after) = (&text[..cuts[0]], &text[cuts[cuts.len() - 1] + 1..]);
        for cut in cuts.windows(2) {
            bytes_left = bytes_left.checked_sub(text.len())?;
            open.push([before, &text[cut[0] + 1..cut[1]], after].concat());
        }
    }
    (done.len() <= MAX_ALTERNATIVES).then_some(done)
}

/// The positions of the opening brace, the commas and the closing brace of the group that closes first.
fn first_closed_braces(text: &str) -> Option<Vec<usize>> {
    let mut groups: Vec<Vec<usize>> = Vec::new();
    let mut bytes = text.bytes().enumerate();
    while let Some((position, byte)) = bytes.next() {
        match (byte, groups.last_mut()) {
            (b'\\', _) => drop(bytes.next()),
            (b'{', _) => groups.push(vec![position]),
            (b',', Some(group)) => group.push(position),
            (b'}', Some(group)) => {
                group.push(position);
                return groups.pop();
            }
            _ => {}
        }
    }
    None
}

enum Token {
    Literal(char),
    /// One character; `?` is the negation of no ranges.
    Class {
        negated: bool,
        ranges: Vec<(char, char)>,
    },
    Star,
}

impl Token {
    fn takes(&self, found: char) -> bool {
        match self {
            Self::Literal(wanted) => *wanted == found,
            Self::Class { negated, ranges } => {
                ranges.iter().any(|&(low, high)| (low..=high).contains(&found)) != *negated
            }
            Self::Star => false,
        }
    }
}

/// The pattern for one name.
struct NamePattern {
    /// What comes before the first wildcard.
    prefix: String,
    rest: Vec<Token>,
}

impl NamePattern {
    fn parse(text: &str) -> Self {
        let mut pattern = Self { prefix: String::new(), rest: Vec::new() };
        let mut chars = text.chars();
        while let Some(next) = chars.next() {
            let token = match next {
                '*' => Token::Star,
                '?' => Token::Class { negated: true, ranges: Vec::new() },
                '\\' => Token::Literal(chars.next().unwrap_or('\\')),
                '[' if let Some((class, after)) = parse_class(chars.as_str()) => {
                    chars = after.chars();
                    class
                }
                _ => Token::Literal(next),
            };
            match token {
                Token::Literal(literal) if pattern.rest.is_empty() => pattern.prefix.push(literal),
                _ => pattern.rest.push(token),
            }
        }
        pattern
    }

    fn matches_in(&self, folder: &str, names: &mut impl FnMut(&str, &str) -> Vec<String>) -> Vec<String> {
        let slash = if matches!(folder, "" | "/") { "" } else { "/" };
        let path_of = |name: &str| [folder, slash, name].concat();
        if self.rest.is_empty() {
            return vec![path_of(&self.prefix)];
        }
        let names = names(if folder.is_empty() { "." } else { folder }, &self.prefix);
        names.iter().filter(|name| self.matches(name)).map(|name| path_of(name)).collect()
    }

    fn matches(&self, name: &str) -> bool {
        let Some(mut text) = name.strip_prefix(&self.prefix) else { return false };
        if is_hidden(name) && self.prefix.is_empty() {
            return false;
        }
        let mut tokens = self.rest.as_slice();
        // Only the latest star ever needs to take more, so matching is at worst quadratic.
        let mut after_star = None;
        while let Some(found) = text.chars().next() {
            match (tokens, after_star) {
                ([Token::Star, rest @ ..], _) => (tokens, after_star) = (rest, Some((rest, text))),
                ([token, rest @ ..], _) if token.takes(found) => (tokens, text) = (rest, &text[found.len_utf8()..]),
                (_, Some((rest, from))) => {
                    (tokens, text) = (rest, &from[from.ceil_char_boundary(1)..]);
                    after_star = Some((tokens, text));
                }
                (_, None) => return false,
            }
        }
        tokens.iter().all(|token| matches!(token, Token::Star))
    }
}

/// Reads what follows a `[`, and returns the class and the text after it; `None` if it never closes.
fn parse_class(text: &str) -> Option<(Token, &str)> {
    let (negated, text) = text.strip_prefix(['!', '^']).map_or((false, text), |rest| (true, rest));
    // A bracket in first place is a member.
    let (end, _) = text.char_indices().skip(1).find(|&(_, found)| found == ']')?;
    let members: Vec<char> = text[..end].chars().collect();
    let (mut members, mut ranges) = (members.as_slice(), Vec::new());
    while let [low, '-', high, rest @ ..] | [low @ high, rest @ ..] = members {
        ranges.push((*low, *high));
        members = rest;
    }
    Some((Token::Class { negated, ranges }, &text[end + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TREE: &[&str] =
        &["/a", "/a.b", "/a.b/x", "/a/x", "/a/y1", "/a/é", "/a/_SUCCESS", "/a/.tmp", "/b", "/b/[x]", "/b/x", "/b/a*b"];

    fn glob(pattern: &str) -> Result<String, Refusal> {
        let names = |folder: &str, _: &str| {
            let parts = TREE.iter().filter_map(|path| path.rsplit_once('/'));
            parts.filter(|(parent, _)| *parent == folder.trim_end_matches('/')).map(|(_, name)| name.into()).collect()
        };
        Ok(expand(pattern, |path| TREE.contains(&path), names)?.join(" "))
    }

    #[test]
    fn patterns_follow_the_documented_rules() {
        for (pattern, expected) in [
            ("/a/*", "/a/x /a/y1 /a/é"),
            ("/a/?", "/a/x /a/é"),
            ("/*/x", "/a.b/x /a/x /b/x"),
            ("/a/_*", "/a/_SUCCESS"),
            ("/a/{.,y}*", "/a/.tmp /a/y1"),
            ("/a/?SUCCESS", ""),
            ("/a/[w-y][0-9]", "/a/y1"),
            ("/a/[!x]", "/a/é"),
            ("/{b/x,a/{x,y1,z},a/x}", "/a/x /a/y1 /b/x"),
            ("/b/[x]", "/b/[x]"),
            ("/b/[*", "/b/[x]"),
            ("/b/*[]]", "/b/[x]"),
            ("/b/*\\**", "/b/a*b"),
            ("/*.*b", "/a.b"),
            ("/a/{x", ""),
        ] {
            assert_eq!(glob(pattern).unwrap(), expected, "{pattern}");
        }
    }

    #[test]
    fn exploding_braces_are_refused() {
        assert!(matches!(glob(&format!("/{}", "{a,b}".repeat(60))), Err(Refusal::PatternTooWide(_))));
    }
}
