//! Reads a file that may turn out to be endless, such as a device.

use std::fs;
use std::io::{self, Read};
use std::path::Path;

use bytesize::ByteSize;

pub(crate) fn read_bytes(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if fs::File::open(path)?.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!("it is larger than {}", ByteSize(limit))));
    }
    Ok(bytes)
}
