//! A secondary of the view, which takes an IXFR whenever there is one.

use transfer::ReplyWriter;
use wire::{Message, Query, Rtype, Serial};
use zone::ZoneRead;
use zone_manager::ZoneManager;

use super::served::{Lines, all_lines, in_view, names};
use super::sources::VIEW;

/// An IXFR query for the forward zone.
const REQUEST: &[u8] = b"\0\0\0\0\0\x01\0\0\0\0\0\0\x06campus\0\0\xfb\0\x01";

#[derive(Default)]
pub(super) struct Secondary {
    serial: Option<Serial>,
    records: Lines,
}

impl Secondary {
    /// Gives what it has taken, and an error if its copy is then not the primary's.
    pub(super) fn refresh(&mut self, manager: &ZoneManager) -> Result<&'static str, String> {
        let version = in_view(manager).ok_or("the view has no zone")?;
        let (whole, view) = (all_lines(&version, |_| true), VIEW.to_owned().into());
        let since = std::mem::replace(&mut self.serial, version.serial());
        let what = match since.and_then(|since| manager.ixfr_since(&names()[0], Some(&view), since))
        {
            _ if since == self.serial => "refresh: up to date",
            Some(mut ixfr) => {
                let writer =
                    ReplyWriter::new(&Query::parse(REQUEST).expect("it is a query"), 1232, 0);
                let (frames, _) = ixfr.next_part(&writer).map_err(|error| error.to_string())?;
                let mut soas = 0;
                for message in frames.messages() {
                    let mut records = Message::parse(message).expect("it is well formed").records();
                    while let Some(entry) = records.read().expect("it is well formed") {
                        soas += usize::from(entry.record.rtype == Rtype::SOA);
                        let line = zonefile::to_text(entry.record);
                        // The first and the last SOA frame the steps (RFC 1995 §4).
                        match soas % 2 {
                            0 => _ = self.records.remove(&line),
                            _ => _ = self.records.insert(line),
                        }
                    }
                }
                self.records.extend(version.soa().map(|soa| zonefile::to_text(soa.view())));
                "refresh: IXFR"
            }
            None => {
                self.records.clone_from(&whole);
                "refresh: AXFR"
            }
        };
        match self.records.symmetric_difference(&whole).next() {
            Some(line) => {
                Err(format!("after `{what}`, the view and its secondary differ in {line:?}"))
            }
            None => Ok(what),
        }
    }
}
