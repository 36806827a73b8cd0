//! The folder that a key names.

use std::fmt::Write;

use crate::error::Result;

const MAX_NAME_BYTES: usize = 255;

/// One visible path component, different for each key. Bytes that could make it anything else are written `%XX`.
pub(super) fn name(key: &[u8]) -> Result<String> {
    if key.is_empty() {
        return Ok("%empty".into());
    }
    let mut name = String::new();
    for chunk in key.utf8_chunks() {
        for character in chunk.valid().chars() {
            let hides = name.is_empty() && matches!(character, '.' | '_');
            if hides || character.is_ascii_control() || matches!(character, '/' | '%') {
                write!(name, "%{:02X}", u32::from(character))?;
            } else {
                name.push(character);
            }
        }
        chunk.invalid().iter().try_for_each(|byte| write!(name, "%{byte:02X}"))?;
    }
    if name.len() > MAX_NAME_BYTES {
        let (start, bytes) = (&name[..name.floor_char_boundary(40)], name.len());
        return Err(
            format!("the key {start:?}… makes a folder name of {bytes} bytes; the limit is {MAX_NAME_BYTES}").into()
        );
    }
    Ok(name)
}

#[cfg(test)]
mod tests {
    use super::name;

    #[test]
    fn a_key_names_one_visible_folder_inside_the_output() {
        let cases: [(&[u8], &str); 8] = [
            (b"day=2026-01-31", "day=2026-01-31"),
            ("Zürich a_b.c".as_bytes(), "Zürich a_b.c"),
            (b"../../etc", "%2E.%2F..%2Fetc"),
            (b"/root", "%2Froot"),
            (b"_SUCCESS", "%5FSUCCESS"),
            (b"a\0\n\xff", "a%00%0A%FF"),
            (b"", "%empty"),
            (b"%empty", "%25empty"),
        ];
        for (key, expected) in cases {
            assert_eq!(name(key).unwrap(), expected);
        }
        assert!(name(&[b'x'; 255]).is_ok() && name(&[b'/'; 86]).is_err());
    }
}
