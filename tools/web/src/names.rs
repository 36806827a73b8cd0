//! Users' text, written so that names which differ also look different, and so that none can reorder what is around it.

use std::fmt::Write;

use chunkmill_common::shell;
use icu_normalizer::ComposingNormalizerBorrowed;
use icu_properties::props::{DefaultIgnorableCodePoint, GeneralCategory, Script};
use icu_properties::{CodePointMapData, CodePointSetData};
use maud::{Markup, html};

/// Enough for the three jamo of a Korean syllable, and for a letter with two accents.
const COMPOSING_LETTERS: usize = 2;

#[derive(Clone, Copy, PartialEq)]
enum Look {
    Plain,
    /// An ordinary space at an end of a name, or beside another.
    Space,
    /// It has no shape of its own, so its code takes its place.
    Invisible,
    /// It looks like another spelling, so its code follows it.
    Confusable,
}

/// A name, a path or a record, on one line.
pub fn name(text: &str) -> Markup {
    html! { bdi dir="ltr" { (marked(text, looks(text))) } }
}

/// A message or a log. Its spaces, tabs and line ends stand for themselves, and it needs `white-space: pre-wrap`.
pub fn prose(text: &str) -> Markup {
    let is_hidden = |letter: char| !matches!(letter, '\n' | '\t') && is_invisible(letter);
    let text = text.replace("\r\n", "\n");
    let looks = text.chars().map(|letter| if is_hidden(letter) { Look::Invisible } else { Look::Plain });
    marked(&text, looks.collect())
}

/// As [`name`], where there can be no markup.
pub fn plain(text: &str) -> String {
    let show = |(letter, look)| match look {
        Look::Plain => String::from(letter),
        Look::Space => "␣".to_owned(),
        Look::Invisible => format!("⟨{}⟩", code(letter)),
        Look::Confusable => format!("{letter}⟨{}⟩", code(letter)),
    };
    text.chars().zip(looks(text)).map(show).collect()
}

/// Whether [`name`] marks any of it, so that it cannot be copied from the page.
pub fn is_unusual(text: &str) -> bool {
    looks(text).iter().any(|&look| look != Look::Plain)
}

/// One word for a shell, which survives being copied from a page.
pub fn shell_word(text: &str) -> String {
    if !is_unusual(text) {
        return shell::quote(text);
    }
    let mut word = "$'".to_owned();
    for (letter, look) in text.chars().zip(looks(text)) {
        match letter {
            '\'' | '\\' => word.extend(['\\', letter]),
            _ if look == Look::Plain => word.push(letter),
            // Three octal digits end by themselves, whereas some shells read on after two hexadecimal ones.
            _ => letter.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| _ = write!(word, "\\{byte:03o}")),
        }
    }
    word + "'"
}

fn marked(text: &str, looks: Vec<Look>) -> Markup {
    let letters = Vec::from_iter(text.chars().zip(looks));
    html! {
        @for run in letters.chunk_by(|one, next| one.1 == next.1) {
            @let letters = run.iter().map(|&(letter, _)| letter);
            @let look = run[0].1;
            @if matches!(look, Look::Plain | Look::Confusable) { (String::from_iter(letters.clone())) }
            @match look {
                Look::Plain => {},
                Look::Space => mark { ("␣".repeat(run.len())) },
                Look::Invisible | Look::Confusable => mark { (Vec::from_iter(letters.map(code)).join(" ")) },
            }
        }
    }
}

fn code(letter: char) -> String {
    match letter {
        '\t' | '\n' | '\r' => letter.escape_default().to_string(),
        _ => format!("U+{:04X}", u32::from(letter)),
    }
}

fn looks(text: &str) -> Vec<Look> {
    let letters = Vec::from_iter(text.chars());
    let is_edge = |at: Option<usize>| matches!(at.and_then(|at| letters.get(at)), None | Some(' ' | '/'));
    let look = |(at, &letter): (usize, &char)| match letter {
        ' ' if is_edge(at.checked_sub(1)) || is_edge(Some(at + 1)) => Look::Space,
        _ if is_invisible(letter) => Look::Invisible,
        _ if !letter.is_ascii() && has_other_spelling(&letters[at.saturating_sub(COMPOSING_LETTERS)..=at]) => {
            Look::Confusable
        }
        _ => Look::Plain,
    };
    let mut looks = Vec::from_iter(letters.iter().enumerate().map(look));
    if !text.is_ascii() {
        mark_mixed_scripts(&letters, &mut looks);
    }
    looks
}

fn is_invisible(letter: char) -> bool {
    use GeneralCategory::{Control, Format, PrivateUse, Unassigned};
    if letter.is_ascii() {
        return letter.is_ascii_control();
    }
    // The last two are the blank of Braille, and the placeholder of an object.
    letter.is_whitespace()
        || matches!(CodePointMapData::new().get(letter), Control | Format | PrivateUse | Unassigned)
        || CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(letter)
        || matches!(letter, '\u{2800}' | '\u{fffc}')
}

/// Whether the last letter would be spelt otherwise in Unicode's composed form, as an accent after `e` would.
fn has_other_spelling(letters: &[char]) -> bool {
    let composed = |letters: &[char]| {
        String::from_iter(ComposingNormalizerBorrowed::new_nfc().normalize_iter(letters.iter().copied()))
    };
    letters.split_last().is_some_and(|(last, before)| composed(letters) != format!("{}{last}", composed(before)))
}

/// In a word of Latin letters and Cyrillic or Greek ones, marks those of which there are fewer.
fn mark_mixed_scripts(letters: &[char], looks: &mut [Look]) {
    let is_latin = |&letter: &char| match CodePointMapData::<Script>::new().get(letter) {
        Script::Latin => Some(true),
        Script::Cyrillic | Script::Greek => Some(false),
        _ => None,
    };
    let mut scripts = Vec::from_iter(letters.iter().map(is_latin).zip(looks));
    for word in scripts.split_mut(|(script, _)| script.is_none()) {
        let latin_is_rarer = 2 * word.iter().filter(|(script, _)| *script == Some(true)).count() < word.len();
        for (_, look) in word.iter_mut().filter(|(script, _)| *script == Some(latin_is_rarer)) {
            **look = Look::Confusable;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNUSUAL: [(&str, &str); 14] = [
        (" a", "␣a"),
        ("/a /b ", "/a␣/b␣"),
        ("a  b c", "a␣␣b c"),
        ("a\u{a0}b", "a⟨U+00A0⟩b"),
        ("a\u{200b}\u{feff}7", "a⟨U+200B⟩⟨U+FEFF⟩7"),
        ("a\u{202e}txt.exe", "a⟨U+202E⟩txt.exe"),
        ("it's\t\\\n\u{1b}", "it's⟨\\t⟩\\⟨\\n⟩⟨U+001B⟩"),
        ("\u{3164}\u{2800}", "⟨U+3164⟩⟨U+2800⟩"),
        ("cafe\u{301}", "cafe\u{301}⟨U+0301⟩"),
        ("e\u{323}\u{302}", "e\u{323}⟨U+0323⟩\u{302}⟨U+0302⟩"),
        ("\u{212b}", "\u{212b}⟨U+212B⟩"),
        ("\u{1112}\u{1161}\u{11ab}", "\u{1112}\u{1161}⟨U+1161⟩\u{11ab}⟨U+11AB⟩"),
        ("d\u{430}ta", "d\u{430}⟨U+0430⟩ta"),
        ("мoре", "мo⟨U+006F⟩ре"),
    ];

    #[test]
    fn only_what_could_be_mistaken_is_marked() {
        for (text, shown) in UNUSUAL {
            assert_eq!(plain(text), shown);
        }
        for text in ["", "a b", "café", "данные.txt", "हिन्दी", "น้ำ", "한글", "שלום", "日本語 😀", "U+00A0"]
        {
            assert_eq!(plain(text), text);
        }
    }

    #[test]
    fn text_stays_text_and_a_log_keeps_its_lines() {
        let expected = "<bdi dir=\"ltr\"><mark>␣</mark>&lt;mark&gt;<mark>U+202E \\n</mark></bdi>";
        assert_eq!(name(" <mark>\u{202e}\n").into_string(), expected);
        assert_eq!(prose("  <a>\t\r\n\u{202e}").into_string(), "  &lt;a&gt;\t\n<mark>U+202E</mark>");
    }

    #[test]
    fn a_shell_reads_each_word_back() {
        for text in UNUSUAL.map(|(text, _)| text).into_iter().chain(["a", "it's $(a) `b` \"c\" \\ *"]) {
            let word = shell_word(text);
            let script = format!("printf %s {word}");
            let printed = std::process::Command::new("bash").args(["-c", &script]).output().unwrap().stdout;
            assert_eq!(printed, text.as_bytes(), "{word}");
            assert!(!word.chars().any(is_invisible), "{word}");
        }
    }
}
