//! What patterns match, and the limits on them.

use super::*;

/// Files, separated by spaces. The folders are those that lead to them.
struct Files(&'static str);

const FLAT: Files = Files("/a.b/x /a/x /a/y1 /a/é /a/_SUCCESS /a/.tmp /b/[x] /b/x /b/a*b");
const DEEP: Files = Files("/l/a.log /l/old/b.log /l/old/t /l/y/m/c.log /l/_day=1/d.log /l/_tmp/e.log /l/.git/f.log");

impl Folders for Files {
    fn exists(&mut self, path: &str) -> Result<bool, String> {
        Ok(self.0.split(' ').any(|file| file == path) || !self.names(path, "")?.is_empty())
    }

    fn names(&mut self, folder: &str, _: &str) -> Result<Vec<String>, String> {
        let inside = self.0.split(' ').filter_map(|file| file.strip_prefix(folder.trim_end_matches('/')));
        Ok(inside.filter_map(|rest| rest.strip_prefix('/')?.split('/').next()).map(String::from).collect())
    }
}

fn glob(pattern: &str, mut tree: Files) -> Result<String, PatternError> {
    Ok(expand(pattern, &mut tree)?.join(" "))
}

#[test]
fn patterns_follow_the_documented_rules() {
    for (pattern, expected) in [
        ("/a/*", "/a/x /a/y1 /a/é"),
        ("/a/?", "/a/x /a/é"),
        ("/*/x", "/a.b/x /a/x /b/x"),
        ("/a/_*", "/a/_SUCCESS"),
        ("/a/{.,y}*", "/a/.tmp /a/y1"),
        ("/a/[w-y][0-9]", "/a/y1"),
        ("/a/[!x]", "/a/é"),
        ("/{b/x,a/{x,y1},a/x}", "/a/x /a/y1 /b/x"),
        ("/b/[x]", "/b/[x]"),
        ("/b/[*", "/b/[x]"),
        ("/b/*[]]", "/b/[x]"),
        ("/b/*\\**", "/b/a*b"),
        ("/*.*b", "/a.b"),
    ] {
        assert_eq!(glob(pattern, FLAT).unwrap(), expected, "{pattern}");
    }
}

#[test]
fn two_stars_match_at_any_depth_but_not_in_hidden_folders() {
    let logs = "/l/_day=1/d.log /l/a.log /l/old/b.log /l/y/m/c.log";
    for (pattern, expected) in [
        ("/l/**/*.log", logs),
        ("/**/**/?.log", logs),
        ("/l/**.log", logs),
        ("/l/**/m/*", "/l/y/m/c.log"),
        ("/l/y/**", "/l/y/m /l/y/m/c.log"),
        ("/l/**/", "/l/_day=1 /l/old /l/y /l/y/m"),
        ("/l/[ay]**.log", "/l/a.log /l/y/m/c.log"),
        ("/l/**/_tmp/*", "/l/_tmp/e.log"),
        ("/l/*/*.log", "/l/_day=1/d.log /l/old/b.log"),
    ] {
        assert_eq!(glob(pattern, DEEP).unwrap(), expected, "{pattern}");
    }
    assert!(is_recursive("/a/b**") && !is_recursive("/*/*\\**/[**]"));
}

#[test]
fn the_first_alternative_that_matches_nothing_is_named() {
    for (pattern, missing) in [
        ("/a/{x,z,w}", "/a/z"),
        ("/{a,b}/{x,y*}", "/b/y*"),
        ("/{b/x,a/{x,z}}", "/a/z"),
        ("/a/?SUCCESS", "/a/?SUCCESS"),
        ("/a/{x", "/a/{x"),
    ] {
        assert_eq!(glob(pattern, FLAT), Err(PatternError::NoMatch(missing.into())));
    }
}

#[test]
fn exploding_patterns_are_refused() {
    for part in ["{a,b}", "**a"] {
        assert_eq!(glob(&format!("/{}", part.repeat(60)), FLAT), Err(PatternError::TooWide));
    }
}
