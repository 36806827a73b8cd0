//! Reading what earlier releases stored. Each stored type names the one that it replaced, which makes a chain.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::codec::{CodecError, ValueSource};

/// A stored type. To change one, freeze its definition in a module named for its last version, and name that here.
pub trait Migrate: DeserializeOwned {
    /// The first format version that stored this type.
    const SINCE: u16;
    type Previous: Migrate;

    fn migrate(previous: Self::Previous) -> Self;

    /// Reads a value that was stored in `version`, and migrates it step by step to this type.
    fn load(version: u16, source: &mut impl ValueSource) -> Result<Self, CodecError> {
        if version >= Self::SINCE { source.next() } else { Self::Previous::load(version, source).map(Self::migrate) }
    }
}

/// Ends a chain. It has no values, so a version before the first is an error.
#[derive(Deserialize)]
pub enum NoPrevious {}

impl Migrate for NoPrevious {
    const SINCE: u16 = 0;
    type Previous = Self;

    fn migrate(previous: Self) -> Self {
        previous
    }
}

/// Implements [`Migrate`] for a type of version 1.
#[macro_export]
macro_rules! first_version {
    ($stored:ty) => {
        impl $crate::Migrate for $stored {
            const SINCE: u16 = 1;
            type Previous = $crate::NoPrevious;

            fn migrate(previous: $crate::NoPrevious) -> Self {
                match previous {}
            }
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::{Decoder, encode};

    #[derive(Deserialize)]
    struct Seconds(u8);
    #[derive(Deserialize)]
    struct Millis(u32);
    #[derive(Debug, PartialEq, Deserialize)]
    struct Text(String);

    first_version!(Seconds);

    impl Migrate for Millis {
        const SINCE: u16 = 2;
        type Previous = Seconds;

        fn migrate(Seconds(seconds): Seconds) -> Self {
            Self(u32::from(seconds) * 1000)
        }
    }

    impl Migrate for Text {
        const SINCE: u16 = 4;
        type Previous = Millis;

        fn migrate(Millis(millis): Millis) -> Self {
            Self(format!("{millis}ms"))
        }
    }

    #[test]
    fn each_version_is_read_as_its_own_type_and_taken_up_the_chain() {
        let load = |version, bytes: Vec<u8>| Text::load(version, &mut Decoder(&bytes[..]));
        for (version, bytes) in [(1, encode(&7u8)), (2, encode(&7000u32)), (3, encode(&7000u32)), (4, encode("7000ms"))]
        {
            assert_eq!(load(version, bytes), Ok(Text("7000ms".into())));
        }
        assert!(load(0, encode(&7u8)).is_err());
    }
}
