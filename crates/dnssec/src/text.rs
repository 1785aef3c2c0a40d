//! The text of a key file, a request or a response.

use std::io;

pub(crate) fn decode(bytes: &[u8]) -> io::Result<String> {
    if bytes.contains(&0) {
        return Err(io::Error::other("it is binary or UTF-16; save it as UTF-8"));
    }
    Ok(String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}').into())
}
