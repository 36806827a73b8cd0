//! The stored form of a script or Streaming job's settings: a magic number, a version and JSON.

use chunkmill_task::error::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

const MAGIC: &[u8] = b"CMILLSCR";
const VERSION: u32 = 1;

pub fn encode(config: &impl Serialize) -> Vec<u8> {
    let json = serde_json::to_vec(config).expect("settings are plain text and numbers");
    [MAGIC, &VERSION.to_le_bytes(), &json].concat()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let (&version, json) = bytes
        .strip_prefix(MAGIC)
        .and_then(<[u8]>::split_first_chunk)
        .ok_or("this job runs scripts and was given none; use \"mapreduce run --mapper\" or \"mapreduce streaming\"")?;
    match u32::from_le_bytes(version) {
        VERSION => serde_json::from_slice(json)
            .map_err(|error| format!("the job's settings are not understood by this Chunkmill: {error}").into()),
        other => Err(format!(
            "the job's settings have version {other}, and this Chunkmill knows only version {VERSION}; upgrade it"
        )
        .into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Script;

    #[test]
    fn version_1_is_read_and_a_later_one_is_named() {
        let script: Script = decode(b"CMILLSCR\x01\0\0\0{\"mapper\":\"cat\",\"key_fields\":2}").unwrap();
        assert_eq!(script, Script { mapper: Some("cat".into()), key_fields: Some(2), ..Script::default() });
        assert_eq!(decode::<Script>(&encode(&script)).unwrap(), script);

        assert!(decode::<Script>(b"CMILLSCR\x02\0\0\0{}").unwrap_err().to_string().contains("version 2"));
        assert!(decode::<Script>(b"").unwrap_err().to_string().contains("--mapper"));
    }
}
