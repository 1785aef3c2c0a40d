//! BIND's `.jnl` files: a header, an index, and transactions in the form of an IXFR's differences.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use wire::{Name, RecordRef, Rtype, Serial};

use super::{malformed, open, read_array, read_exactly, read_u32};

const MAGIC: &[u8] = b";BIND LOG V9";
/// A name, the fixed fields and the data.
const MAX_RECORD_LEN: u32 = 255 + 10 + 65_535;

pub(super) struct Journal {
    file: BufReader<File>,
    /// Whether a transaction's header should also count its records, as since "V9.2".
    has_counts: bool,
    start_serial: Serial,
    start: u32,
    pub(super) end_serial: Serial,
    end: u32,
}

impl Journal {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let mut file = open(path)?;
        let magic = read_array::<16>(&mut file)?;
        let rest = magic.strip_prefix(MAGIC);
        let rest = rest.ok_or_else(|| io::Error::other("it is no journal of BIND's"))?;
        let (start_serial, start) = (Serial(read_u32(&mut file)?), read_u32(&mut file)?);
        let (end_serial, end) = (Serial(read_u32(&mut file)?), read_u32(&mut file)?);
        Ok(Self { file, has_counts: rest.starts_with(b".2"), start_serial, start, end_serial, end })
    }

    /// Shows each record that is added (true) or removed after the version with serial `from`.
    pub(super) fn replay(
        mut self,
        from: Option<Serial>,
        visit: &mut dyn FnMut(bool, RecordRef<'_>),
    ) -> io::Result<()> {
        self.file.seek(SeekFrom::Start(self.start.into()))?;
        let file = &mut self.file.take(self.end.saturating_sub(self.start).into());
        let (mut serial, mut bytes) = (self.start_serial.0, Vec::new());
        while file.limit() > 0 {
            let (len, second, third) = (read_u32(file)?, read_u32(file)?, read_u32(file)?);
            // Some releases of BIND 9.16 wrote either header under the other's magic.
            let has_count = third == serial && (self.has_counts || second != serial);
            serial = match has_count {
                true => read_u32(file)?,
                false if second == serial => third,
                false => return Err(malformed()),
            };
            let (transaction, mut soas) = (&mut file.by_ref().take(len.into()), 0_u32);
            while transaction.limit() > 0 {
                let len = Some(read_u32(transaction)?).filter(|&len| len <= MAX_RECORD_LEN);
                read_exactly(transaction, len.ok_or_else(malformed)? as usize, &mut bytes)?;
                let record = parse_record(&bytes).ok_or_else(malformed)?;
                soas += u32::from(record.rtype == Rtype::SOA);
                if Some(Serial(serial)) > from {
                    visit(soas % 2 == 0, record);
                }
            }
        }
        Ok(())
    }
}

fn parse_record(bytes: &[u8]) -> Option<RecordRef<'_>> {
    let (owner, rest) = Name::split(bytes).ok()?;
    let (&[high, low, _, _, a, b, c, d, _, _], rdata) = rest.split_first_chunk()?;
    let (rtype, ttl) = (Rtype(u16::from_be_bytes([high, low])), u32::from_be_bytes([a, b, c, d]));
    Some(RecordRef { owner, rtype, ttl, rdata })
}
