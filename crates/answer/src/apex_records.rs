//! The SOA and the two NSEC3s that most denials and referrals from one zone have in common. A busy
//! worker writes them once for each batch, and copies them into the other replies.

use std::cell::OnceCell;

use wire::{Excerpt, Name, Rtype, Section, Soa};

use crate::batch::OpenZone;
use crate::locate::lookup_name;
use crate::zone_reply::{Written, ZoneReply};

/// Each is empty until it is first needed, and then `None` if it cannot be copied.
#[derive(Default)]
pub(crate) struct ApexRecords<'z> {
    pub(crate) soa: Saved<()>,
    /// With the link's hash, as it is stored.
    pub(crate) encloser_proof: Saved<&'z [u8; 20]>,
    pub(crate) wildcard_proof: Saved<&'z [u8; 20]>,
}

pub(crate) type Saved<T> = OnceCell<Option<(T, Excerpt)>>;

impl ZoneReply<'_, '_, '_> {
    /// Runs `write`, and saves what that adds to the authority section if `about` gives something.
    #[cold]
    pub(crate) fn save<T>(
        &mut self,
        saved: &Saved<T>,
        about: Option<T>,
        write: impl FnOnce(&mut Self) -> Written,
    ) -> Written {
        let (mark, size) = (self.writer.mark(), self.writer.size());
        write(self)?;
        // A proof that the reply had already is not written again.
        if self.writer.size() > size {
            _ = saved.set(about.zip(self.writer.excerpt(mark)));
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn repeat_proof(&mut self, (hash, excerpt): &(&[u8; 20], Excerpt)) -> Written {
        if self.is_new(*hash) {
            self.writer.repeat(Section::Authority, excerpt)?;
        }
        Ok(())
    }
}

/// Whether the SOA's names share no more than the apex with any name whose ancestor right below the
/// apex is missing. They are then compressed alike in all denials of such names.
pub(crate) fn soa_avoids_missing_names(zone: &OpenZone<'_>) -> bool {
    let exists = |name: &Name| {
        let relative = lookup_name(name, zone.reader.image.apex);
        relative.is_none_or(|name| zone.reader.find(name.ancestor_longer_than(1)).is_some())
    };
    let soa = zone.apex_node.rrset(Rtype::SOA).and_then(|set| Soa::parse(set.first()?));
    soa.is_some_and(|soa| exists(soa.primary) && exists(soa.mailbox))
}
