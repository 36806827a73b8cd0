//! Reads the small text files of `/proc` and of cgroups. One that is missing reads as empty.

use std::path::Path;

pub fn text(path: impl AsRef<Path>) -> String {
    // A process's name may hold any bytes.
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
}

/// A file that holds one number. It is absent for `max`.
pub fn number(path: impl AsRef<Path>) -> Option<u64> {
    text(path).trim().parse().ok()
}

/// The sum of the named lines, such as `anon 4096` or `RssAnon:   4 kB`. Sizes come in bytes.
pub fn sum(text: &str, names: &[&str]) -> u64 {
    let value = |line: &str| {
        let mut words = line.split_ascii_whitespace();
        words.next().filter(|name| names.contains(&name.trim_end_matches(':')))?;
        let number: u64 = words.next()?.parse().ok()?;
        Some(if words.next() == Some("kB") { number << 10 } else { number })
    };
    text.lines().filter_map(value).sum()
}

/// What a cgroup of version 2 holds in memory, less the caches that the kernel can drop.
pub fn cgroup_held_bytes(cgroup: &Path) -> u64 {
    let caches = sum(&text(cgroup.join("memory.stat")), &["active_file", "inactive_file", "slab_reclaimable"]);
    number(cgroup.join("memory.current")).unwrap_or(0).saturating_sub(caches)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_found_by_their_whole_name() {
        let text = "Name:\tRssAnon: 9\nRssAnon:\t  4 kB\noom 1\noom_kill 2\nmax x\n";
        assert_eq!(
            [&["RssAnon"][..], &["oom"], &["oom", "oom_kill"], &["max"]].map(|it| sum(text, it)),
            [4096, 1, 3, 0]
        );
    }
}
