//! The parsers that Chunkmill has of its own, in five groups. Each group is a target of `cargo fuzz`, and a test that
//! mutates the same samples for a moment.

pub mod messages;
pub mod parquet_files;
pub mod records;
pub mod streaming;
#[cfg(test)]
mod tests;
pub mod texts;

use std::path::PathBuf;

use chunkmill_fuzz::Fuzz;

type Parse = dyn Fn(&[u8]) -> bool + Send + Sync;

pub struct Parser {
    fuzz: Fuzz,
    /// Good input, to start from.
    samples: Vec<Vec<u8>>,
    /// Says whether the input was accepted, and panics if a rule is broken.
    parse: Box<Parse>,
}

impl Parser {
    fn bytes(fuzz: Fuzz, samples: &[impl AsRef<[u8]>], parse: impl Fn(&[u8]) -> bool + Send + Sync + 'static) -> Self {
        Self { fuzz, samples: samples.iter().map(|sample| sample.as_ref().to_vec()).collect(), parse: Box::new(parse) }
    }

    fn text(fuzz: Fuzz, samples: &[impl AsRef<[u8]>], parse: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self::bytes(fuzz, samples, move |bytes| parse(&String::from_utf8_lossy(bytes)))
    }
}

/// The input's first byte chooses the parser.
pub fn run(parsers: &[Parser], input: &[u8]) {
    if let Some((&choice, input)) = input.split_first()
        && let Some(parser) = parsers.get(usize::from(choice))
    {
        parser.fuzz.once(input, &parser.parse);
    }
}

/// Adds the samples to the corpus, which is the first folder among libFuzzer's arguments.
pub fn seed_corpus(parsers: &[Parser]) {
    let Some(corpus) = std::env::args_os().skip(1).map(PathBuf::from).find(|path| path.is_dir()) else { return };
    for (parser, choice) in parsers.iter().zip(0..=u8::MAX) {
        for (number, sample) in parser.samples.iter().enumerate() {
            let path = corpus.join(format!("sample-{choice}-{number}"));
            std::fs::write(path, [&[choice], &sample[..]].concat()).expect("the corpus can be written");
        }
    }
}

/// Makes a group of parsers a target. Built in any other way, as to check that it compiles, it only says how to run it.
#[macro_export]
macro_rules! target {
    ($group:ident) => {
        static PARSERS: std::sync::LazyLock<Vec<$crate::Parser>> = std::sync::LazyLock::new($crate::$group::parsers);

        libfuzzer_sys::fuzz_target!(init: $crate::seed_corpus(&PARSERS), |input: &[u8]| $crate::run(&PARSERS, input));

        #[cfg(not(fuzzing))]
        fn main() -> std::process::ExitCode {
            eprintln!("run this in tests/ as: cargo fuzz run --sanitizer none {}", stringify!($group));
            std::process::ExitCode::FAILURE
        }
    };
}
