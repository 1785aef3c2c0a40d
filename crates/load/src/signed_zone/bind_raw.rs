//! BIND's `masterfile-format raw`: a header, and then whole RRsets. Numbers are big-endian.

use std::io::{self, BufRead};
use std::path::Path;

use wire::{Name, RecordRef, Rtype};

use super::{malformed, open, read_array, read_exactly, read_u16, read_u32};

pub(super) fn read(path: &Path, visit: &mut dyn FnMut(RecordRef<'_>)) -> io::Result<()> {
    let file = &mut open(path)?;
    let (_format, version, _time) = (read_u32(file)?, read_u32(file)?, read_u32(file)?);
    match version {
        0 => {}
        // Flags, the unsigned zone's serial, and the time of the last transfer.
        1 => _ = read_array::<12>(file)?,
        _ => {
            return Err(io::Error::other(format!(
                "version {version} of the raw format is unknown"
            )));
        }
    }
    let (mut name, mut rdata) = (Vec::new(), Vec::new());
    while !file.fill_buf()?.is_empty() {
        let (_len, _class, rtype, _covered) =
            (read_u32(file)?, read_u16(file)?, Rtype(read_u16(file)?), read_u16(file)?);
        let (ttl, count, name_len) = (read_u32(file)?, read_u32(file)?, read_u16(file)?);
        read_exactly(file, name_len.into(), &mut name)?;
        let Ok((owner, [])) = Name::split(&name) else { return Err(malformed()) };
        for _ in 0..count {
            let len = read_u16(file)?;
            read_exactly(file, len.into(), &mut rdata)?;
            visit(RecordRef { owner, rtype, ttl, rdata: &rdata });
        }
    }
    Ok(())
}
