//! The alternatives that the braces in a pattern stand for.

use super::MAX_PATTERN_BYTES;

const MAX_ALTERNATIVES: usize = 4096;

/// Multiplies out the braces in the order written, or gives `None` past the limits.
pub fn alternatives(pattern: &str) -> Option<Vec<String>> {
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
        for cut in cuts.windows(2).rev() {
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
