//! An Arrow schema as text, in the form that Parquet files store: an IPC message in base64.

use arrow_schema::Schema;
use data_encoding::BASE64;
use flatbuffers::VerifierOptions;
pub use parquet::arrow::encode_arrow_schema as encode;

/// A message may refer to one string many times, so its length does not bound what it decodes to.
const MAX_DECODED_BYTES: usize = 64 << 20;

pub fn decode(text: &[u8]) -> Option<Schema> {
    let bytes = BASE64.decode(text).ok()?;
    let message = bytes.strip_prefix(&[255; 4]).map_or(Some(&bytes[..]), |rest| rest.get(4..))?;
    let limits = VerifierOptions { max_apparent_size: MAX_DECODED_BYTES, ..VerifierOptions::default() };
    let schema = arrow_ipc::root_as_message_with_opts(&limits, message).ok()?.header_as_schema()?;
    arrow_ipc::convert::try_fb_to_schema(schema).ok()
}
