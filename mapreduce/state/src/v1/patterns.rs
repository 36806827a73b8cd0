//! What a pattern matched in version 1.

use alloc::borrow::ToOwned;
use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use chunkmill_dfs_state::{DfsPath, EntryKind, Namespace};

pub fn is_pattern(text: &str) -> bool {
    text.contains(['*', '?', '[', '{', '\\'])
}

/// Version 1 also hid partitions such as `_day=1`.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.'])
}

/// A path that ends in `/` or `/.` names only a folder.
pub fn kind(namespace: &Namespace, path: &str) -> Option<EntryKind> {
    let kind = namespace.stat(&DfsPath::parse(path).ok()?.into()).ok()?.kind;
    (kind == EntryKind::Folder || !(path.ends_with('/') || path.ends_with("/."))).then_some(kind)
}

/// The paths that a pattern matches, or `None` if version 1 refused the pattern.
pub fn glob(namespace: &Namespace, pattern: &str) -> Option<BTreeSet<DfsPath>> {
    if kind(namespace, pattern).is_some() {
        return Some([DfsPath::parse(pattern).ok()?].into());
    } else if !is_pattern(pattern) || !pattern.starts_with('/') {
        return None;
    }
    let mut matches = BTreeSet::new();
    for alternative in alternatives(pattern)? {
        let mut paths = vec![String::new()];
        for part in alternative.split('/').filter(|part| !part.is_empty()).map(tokens) {
            let literal: Option<String> =
                part.iter().map(|token| if let Token::Literal(it) = token { Some(*it) } else { None }).collect();
            let mut below = Vec::new();
            for folder in &paths {
                let place = DfsPath::parse(&format!("{folder}/")).ok().filter(|_| literal.is_none());
                let names = place.into_iter().flat_map(|place| namespace.names(&place.into(), ""));
                let names = names.filter(|name| takes(&part, name)).chain(literal.as_deref());
                below.extend(names.map(|name| format!("{folder}/{name}")));
                (matches.len() + below.len() <= 1 << 20).then_some(())?;
            }
            paths = below;
        }
        let ending = if alternative.ends_with('/') { "/" } else { "" };
        matches.extend(paths.into_iter().filter(|path| kind(namespace, &format!("{path}{ending}")).is_some()));
    }
    let paths: BTreeSet<_> = matches.iter().filter_map(|path| DfsPath::root().join(path).ok()).collect();
    (!paths.is_empty()).then_some(paths)
}

fn alternatives(pattern: &str) -> Option<Vec<String>> {
    let (mut done, mut open, mut bytes_left) = (Vec::new(), vec![pattern.to_owned()], 16usize << 20);
    (pattern.len() <= 64 << 10).then_some(())?;
    while let Some(text) = open.pop() {
        let (mut groups, mut bytes) = (Vec::<Vec<usize>>::new(), text.bytes().enumerate());
        // The positions of the braces and commas of the group that closes first.
        let cuts = loop {
            match (bytes.next(), groups.last_mut()) {
                (None, _) => break Vec::new(),
                (Some((_, b'\\')), _) => drop(bytes.next()),
                (Some((at, b'{')), _) => groups.push(vec![at]),
                (Some((at, b',')), Some(group)) => group.push(at),
                (Some((at, b'}')), Some(group)) => break [&group[..], &[at]].concat(),
                _ => {}
            }
        };
        for cut in cuts.windows(2) {
            bytes_left = bytes_left.checked_sub(text.len())?;
            open.push([&text[..cuts[0]], &text[cut[0] + 1..cut[1]], &text[cuts[cuts.len() - 1] + 1..]].concat());
        }
        done.extend(cuts.is_empty().then_some(text));
    }
    (done.len() <= 4096).then_some(done)
}

enum Token {
    Literal(char),
    Class { negated: bool, ranges: Vec<(char, char)> },
    Star,
}

fn tokens(text: &str) -> Vec<Token> {
    let (mut tokens, mut chars) = (Vec::new(), text.chars());
    while let Some(next) = chars.next() {
        let rest = chars.as_str();
        let body = rest.strip_prefix(['!', '^']).unwrap_or(rest);
        tokens.push(match next {
            '*' => Token::Star,
            '?' => Token::Class { negated: true, ranges: Vec::new() },
            '\\' => Token::Literal(chars.next().unwrap_or('\\')),
            '[' if let Some((end, _)) = body.char_indices().skip(1).find(|&(_, found)| found == ']') => {
                let (members, mut ranges) = (Vec::from_iter(body[..end].chars()), Vec::new());
                let mut members = &members[..];
                while let [low, '-', high, others @ ..] | [low @ high, others @ ..] = members {
                    ranges.push((*low, *high));
                    members = others;
                }
                chars = body[end + 1..].chars();
                Token::Class { negated: body.len() < rest.len(), ranges }
            }
            literal => Token::Literal(literal),
        });
    }
    tokens
}

fn takes(mut tokens: &[Token], mut name: &str) -> bool {
    if is_hidden(name) && !matches!(tokens, [Token::Literal(_), ..]) {
        return false;
    }
    let mut after_star = None;
    while let Some(found) = name.chars().next() {
        let fits = |token: &Token| match token {
            Token::Class { negated, ranges } => {
                ranges.iter().any(|&(low, high)| (low..=high).contains(&found)) != *negated
            }
            other => matches!(other, Token::Literal(wanted) if *wanted == found),
        };
        match (tokens, after_star) {
            ([Token::Star, rest @ ..], _) => (tokens, after_star) = (rest, Some((rest, name))),
            ([token, rest @ ..], _) if fits(token) => (tokens, name) = (rest, &name[found.len_utf8()..]),
            (_, Some((rest, from))) => {
                (tokens, name) = (rest, &from[from.ceil_char_boundary(1)..]);
                after_star = Some((tokens, name));
            }
            (_, None) => return false,
        }
    }
    tokens.iter().all(|token| matches!(token, Token::Star))
}
